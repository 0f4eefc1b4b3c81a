// A layout whose rows, adjoints and matrices are each followed by their derivative along one
// direction. A sweep in it gives that derivative of the log-likelihoods, and of their gradient.
#pragma once

#include <array>

#include "layout.h"
#include "scratch.h"

namespace phylojax {

template <class Base>
class Tangents {
  Base base_, of_change_;  // the second shows the change in the table

 public:
  using Real = double;
  using Squares = typename Base::Squares;
  using Cell = typename Squares::Cell;
  static constexpr int kClasses = Base::kClasses;
  static constexpr bool kHasTangents = true;
  const int64_t row_size = 2 * base_.row_size, matrix_size = 2 * base_.matrix_size;

  Tangents(int64_t states, int64_t symbols, Scratch& scratch)
      : base_(states, symbols, scratch),
        of_change_(states, symbols, scratch),
        square_size_(Squares(states).states * Squares(states).width),
        scratch_(scratch) {}

  void show(const double* table, int64_t count, bool are_sets) {
    base_.show(table, count, are_sets);
    table_changes_ = false;
  }

  void show_change(const double* change, int64_t count) {
    of_change_.show(change, count, false);
    table_changes_ = true;
  }

  void select(int classes) { base_.select(classes), of_change_.select(classes); }
  int64_t used(int64_t count) const { return base_.used(count); }

  int64_t at(int64_t count, int64_t row, int c, int64_t state) const {
    return base_.at(count, row, c, state);
  }

  void take(const Cell* matrix, bool flipped, Real* out) const {
    base_.take(matrix, flipped, out);
    base_.take(matrix + square_size_, flipped, out + base_.matrix_size);
  }

  void give(const Real* gradient, bool flipped, Cell* out) const {
    base_.give(gradient, flipped, out);
    base_.give(gradient + base_.matrix_size, flipped, out + square_size_);
  }

  Real tip(const Pair* pairs, Rows<Real> rows, const Real* matrix) {
    base_.tip(pairs, tangents(rows), matrix + base_.matrix_size);
    if (table_changes_) {
      of_change_.tip(pairs, rows, matrix);
      add(rows.values, used(rows.count), tangents(rows).values);
    }
    return base_.tip(pairs, rows, matrix);
  }

  void reverse_table(const Pair* pairs, Rows<Real> rows, const Real* matrix,
                     std::array<bool, kClasses> counts, double* gradient) const {
    base_.reverse_table(pairs, tangents(rows), matrix, counts, gradient);
    base_.reverse_table(pairs, rows, matrix + base_.matrix_size, counts, gradient);
  }

  void reverse_tip(const Pair* pairs, Rows<Real> rows, Real* gradient) const {
    base_.reverse_tip(pairs, tangents(rows), gradient + base_.matrix_size);
    if (table_changes_) {
      std::copy_n(rows.adjoints, used(rows.count), tangents(rows).adjoints);
      of_change_.reverse_tip(pairs, tangents(rows), gradient);
      add(gradient, base_.matrix_size, gradient + base_.matrix_size);
    }
    base_.reverse_tip(pairs, rows, gradient);
  }

  template <bool kBranch>
  Real join(const Step<Real> step, const Real* matrix) const {
    base_.template join_tangents<kBranch>(step, tangents(step), matrix);
    return base_.template join<kBranch>(step, matrix);
  }

  template <bool kBranch>
  void reverse_join(const Step<Real> step, const Real* matrix, Real* gradient) const {
    base_.template reverse_join_with_tangents<kBranch>(step, tangents(step), matrix, gradient);
  }

  // A row may be zero where its tangent is not, so the tangent counts a little towards its size.
  void rescale(Rows<Real> rows, Real ceiling, Real* factors) const {
    const int64_t size = used(rows.count);
    if (size > room_) sizes_ = scratch_.take<Real>(room_ = 2 * size);
    const Real* changes = tangents(rows).values;
    for (int64_t k = 0; k < size; ++k) sizes_[k] = rows.values[k] + std::abs(changes[k]) * 0x1p-100;
    base_.rescale({sizes_, nullptr, rows.count}, ceiling, factors);
    multiply(rows.values, rows.count, factors);
  }

  void multiply(Real* rows, int64_t count, const Real* factors) const {
    base_.multiply(rows, count, factors);
    base_.multiply(rows + count * base_.row_size, count, factors);
  }

  // The tangents of a class's terms and slopes lie half way to the next class's.
  void meet(const Step<Real> step, double* terms, int64_t stride) const {
    const Step<Real> changes = tangents(step);
    base_.meet(step, terms, stride);
    base_.meet({changes.left, step.right, step.out, step.pairs}, terms + stride / 2, stride);
    base_.meet({step.left, changes.right, step.out, step.pairs}, terms + stride / 2, stride);
  }

  void reverse_meet(const Step<Real> step, const double* slopes, int64_t stride) const {
    Step<Real> changes = tangents(step);
    base_.reverse_meet(step, slopes, stride);
    base_.reverse_meet(changes, slopes, stride);
    changes.left.values = step.left.values, changes.right.values = step.right.values;
    base_.reverse_meet(changes, slopes + stride / 2, stride);
  }

 private:
  Rows<Real> tangents(Rows<Real> rows) const {
    const int64_t size = rows.count * base_.row_size;
    return {rows.values + size, rows.adjoints + size, rows.count};
  }

  Step<Real> tangents(const Step<Real>& step) const {
    return {tangents(step.left), tangents(step.right), tangents(step.out), step.pairs};
  }

  static void add(const Real* __restrict from, int64_t count, Real* __restrict to) {
    for (int64_t k = 0; k < count; ++k) to[k] += from[k];
  }

  const int64_t square_size_;
  Scratch& scratch_;
  mutable Real* sizes_ = nullptr;
  mutable int64_t room_ = 0;
  bool table_changes_ = false;
};

}  // namespace phylojax
