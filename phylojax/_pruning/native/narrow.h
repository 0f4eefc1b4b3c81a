// Up to four states. Classes lie along the vector, so a step needs no shuffles, and its matrix
// stays in registers.
#pragma once

#include "layout.h"
#include "scratch.h"

namespace phylojax {

class Narrow {
 public:
  using Cell = ClassVector;
  using Unit = ClassVector;
  static constexpr int kClasses = kClassLanes;
  static constexpr int64_t states = 4, width = 4;

  Narrow(int64_t, Scratch&) {}

  static Cell total(Unit x) { return x; }

  // out (+)= a @ b
  template <bool kAdd>
  static void multiply(const Cell* a, const Cell* b, Cell* __restrict out) {
    for (int i = 0; i < 4; ++i) {
      Row product = times(Row::at(a, i), b);
      PHYLOJAX_UNROLL
      for (int j = 0; j < 4; ++j) out[4 * i + j] = kAdd ? out[4 * i + j] + product[j] : product[j];
    }
  }

  template <bool kBranch>
  static void join(const Step<Cell> step, const Cell* matrix) {
    Cell local[16];
    if (kBranch) std::copy_n(matrix, 16, local);
    for (int64_t i = 0; i < step.count; ++i) {
      const auto [l, r] = step.pairs[i];
      const Row row = Row::at(step.left.values, l) * Row::at(step.right.values, r);
      Rescaling<Cell> scale(row.size());
      // Scaling last lets the product start at once.
      ((kBranch ? times(row, local) : row) * scale.factor).put(step.out.values, i);
      step.out.exponents[i] = step.left.exponents[l] + step.right.exponents[r] + scale.exponent;
    }
  }

  // Adds to the children's adjoints, and sets `gradient` to the derivative by the matrix.
  template <bool kBranch>
  void reverse_join(const Step<Cell> step, const Cell* matrix, Cell* gradient) const {
    Cell transposed[16], sums[16] = {};
    if (kBranch) transpose(*this, matrix, transposed);
    for (int64_t i = 0; i < step.count; ++i) {
      const auto [l, r] = step.pairs[i];
      const Row row = Row::at(step.left.values, l) * Row::at(step.right.values, r);
      Row adjoint = Row::at(step.out.adjoints, i) * Rescaling<Cell>(row.size()).factor;
      if (kBranch) {
        PHYLOJAX_UNROLL
        for (int k = 0; k < 16; ++k) sums[k] += row[k / 4] * adjoint[k % 4];
        adjoint = times(adjoint, transposed);
      }
      (adjoint * Row::at(step.right.values, r)).add(step.left.adjoints, l);
      (adjoint * Row::at(step.left.values, l)).add(step.right.adjoints, r);
    }
    if (kBranch) {
      PHYLOJAX_UNROLL
      for (int k = 0; k < 16; ++k) gradient[k] = sums[k];
    }
  }

 private:
  struct Row {
    Cell x[4];

    PHYLOJAX_INLINE static Row at(const Cell* rows, int64_t i) {
      return {rows[4 * i], rows[4 * i + 1], rows[4 * i + 2], rows[4 * i + 3]};
    }
    PHYLOJAX_INLINE void put(Cell* rows, int64_t i) const {
      PHYLOJAX_UNROLL
      for (int k = 0; k < 4; ++k) rows[4 * i + k] = x[k];
    }
    PHYLOJAX_INLINE void add(Cell* rows, int64_t i) const {
      PHYLOJAX_UNROLL
      for (int k = 0; k < 4; ++k) rows[4 * i + k] += x[k];
    }
    PHYLOJAX_INLINE Cell operator[](int k) const { return x[k]; }
    PHYLOJAX_INLINE Cell size() const {
      return larger_exponent(larger_exponent(x[0], x[1]), larger_exponent(x[2], x[3]));
    }
    PHYLOJAX_INLINE Row operator*(Cell y) const { return {x[0] * y, x[1] * y, x[2] * y, x[3] * y}; }
    PHYLOJAX_INLINE Row operator*(const Row& y) const {
      return {x[0] * y[0], x[1] * y[1], x[2] * y[2], x[3] * y[3]};
    }
  };

  PHYLOJAX_INLINE static Row times(const Row& row, const Cell* matrix) {
    Row out;
    PHYLOJAX_UNROLL
    for (int k = 0; k < 4; ++k) {
      out.x[k] = row[0] * matrix[k] + row[1] * matrix[4 + k] + row[2] * matrix[8 + k] +
                 row[3] * matrix[12 + k];
    }
    return out;
  }
};

}  // namespace phylojax
