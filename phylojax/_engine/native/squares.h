// Square matrices of doubles, as exponential.h computes with them.
//
// A matrix is stored transposed, as `states` rows of `width` cells. A Cell has one entry for each
// of kClasses classes, and a Unit is the vector in which whole matrices are added and scaled.
#pragma once

#include "product.h"

namespace phylojax {

// Up to four states, with classes along the vector.
struct SmallSquares {
  using Cell = ClassVector;
  using Unit = ClassVector;
  static constexpr int kClasses = kClassLanes;
  static constexpr int64_t states = 4, width = 4;

  explicit SmallSquares(int64_t) {}

  static Cell total(Unit x) { return x; }

  // out (+)= a @ b
  template <bool kAdd>
  PHYLOJAX_APART static void multiply(const Cell* a, const Cell* b, Cell* __restrict out) {
    PHYLOJAX_UNROLL
    for (int k = 0; k < 16; ++k) {
      Cell sum = kAdd ? out[k] : Cell{};
      PHYLOJAX_UNROLL
      for (int j = 0; j < 4; ++j) sum += a[k / 4 * 4 + j] * b[4 * j + k % 4];
      out[k] = sum;
    }
  }
};

// Any number of states, which lie along the vector.
template <int64_t kStates>
struct LargeSquares : Width<double, kStates> {
  using Cell = double;
  using Unit = Vector;
  static constexpr int kClasses = 1;
  const int64_t states;

  explicit LargeSquares(int64_t states) : Width<double, kStates>(states), states(states) {}

  static double total(Vector x) { return sum_of_lanes(x); }

  template <bool kAdd>
  void multiply(const double* a, const double* b, double* out) const {
    Product<double, kStates>{*this, a, this->width, 1, b, states, states}.template into<kAdd>(out);
  }
};

// One square of vectors, in registers.
template <class Part, int kCount>
PHYLOJAX_INLINE void transpose(Part (&x)[kCount]) {
  PHYLOJAX_UNROLL
  for (int half = 1; half < kCount; half *= 2) {
    PHYLOJAX_UNROLL
    for (int k = 0; k < kCount; ++k) {
      if (k & half) continue;
      const Part a = x[k], b = x[k + half];
      x[k] = shuffle(a, b, [&](int i) { return i & half ? kCount + i - half : i; });
      x[k + half] = shuffle(a, b, [&](int i) { return i & half ? kCount + i : i + half; });
    }
  }
}

template <class T>
PHYLOJAX_APART void transpose(int64_t states, int64_t width, const T* matrix, T* __restrict out) {
  if constexpr (std::is_arithmetic_v<T>) {
    using Part = VectorOf<T>;
    constexpr int kSide = kLanesOf<T>;
    for (int64_t i = 0; i < states; i += kSide) {
      for (int64_t j = 0; j < states; j += kSide) {
        Part x[kSide];
        PHYLOJAX_UNROLL
        for (int k = 0; k < kSide; ++k)
          x[k] = i + k < states ? load<Part>(matrix + (i + k) * width + j) : Part{};
        transpose(x);
        PHYLOJAX_UNROLL
        for (int k = 0; k < kSide; ++k) {
          if (j + k < states) store(out + (j + k) * width + i, x[k]);
        }
      }
    }
  } else {
    for (int64_t i = 0; i < states; ++i) {
      for (int64_t j = 0; j < states; ++j) out[i * width + j] = matrix[j * width + i];
    }
  }
}

}  // namespace phylojax
