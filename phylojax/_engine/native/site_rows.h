// Arithmetic on the few rows of a single site. States lie along the vector, as in wide.h.
#pragma once

#include <tuple>

#include "problem.h"
#include "scratch.h"
#include "squares.h"

namespace phylojax {

// In place of a tip's symbol: a node with children, and one whose tips allow all states.
constexpr int32_t kInner = -1, kUnknown = -2;

// One branch in a few classes that share their rates. Its rows lie side by side.
struct Passage {
  int32_t symbol;  // or kInner
  int count;
  const double* times;
  double* kept = nullptr;  // from the way up, for the way down
  int last = 0;            // the last term of a series
};

template <int64_t kStates>
struct SiteRows : Width<double, kStates> {
  using Width<double, kStates>::width;
  const int64_t states;

  explicit SiteRows(int64_t states) : Width<double, kStates>(states), states(states) {}

  static Vector& at(const double* row, int64_t k) {
    return *reinterpret_cast<Vector*>(const_cast<double*>(row) + k);
  }

  template <class F>
  PHYLOJAX_INLINE void each_vector(F visit) const {
    for (int64_t k = 0; k < width; k += kLanes) visit(k);
  }

  PHYLOJAX_INLINE Vector dot(const double* a, const double* b) const {
    Vector sum{};
    each_vector([&](int64_t k) { sum += at(a, k) * at(b, k); });
    return sum;
  }

  PHYLOJAX_INLINE void set(double* out, double weight, const double* x) const {
    each_vector([&](int64_t k) { at(out, k) = weight * at(x, k); });
  }

  // out (+)= rows @ matrix
  template <bool kAdd>
  void times(const double* rows, int64_t count, const double* matrix, double* out) const {
    Product<double, kStates>{*this, rows, width, 1, matrix, count, states}.template into<kAdd>(out);
  }

  void add_outer(const double* a, const double* b, int64_t count, double* matrix) const {
    Product<double, kStates>{*this, a, 1, width, b, states, count}.template into<true>(matrix);
  }

  double* transposed(const double* matrix, Scratch& scratch) const {
    double* out = scratch.take<double>(states * width);
    transpose(states, width, matrix, out);
    return out;
  }

  // The rate matrix with its diagonal, and the greatest rate of leaving a state.
  std::pair<double*, double> generator(const double* rates, Scratch& scratch) const {
    double *matrix = scratch.zeros<double>(states * width), speed = 0;
    for (int64_t i = 0; i < states; ++i) {
      double* own = matrix + i * width;
      std::copy_n(rates + i * states, states, own);
      own[i] = 0;
      Vector leaving{};
      each_vector([&](int64_t k) { leaving += at(own, k); });
      own[i] = -sum_of_lanes(leaving);
      speed = larger(speed, -own[i]);
    }
    return {matrix, speed == 0 ? 1 : speed};
  }

  // From the gradient by such a matrix, to that by the rates off its diagonal.
  void add_to_rates(const double* gradient, double weight, double* __restrict by_rates) const {
    for (int64_t i = 0; i < states; ++i, gradient += width, by_rates += states) {
      for (int64_t j = 0; j < states; ++j) by_rates[j] += (gradient[j] - gradient[i]) * weight;
    }
  }
};

}  // namespace phylojax
