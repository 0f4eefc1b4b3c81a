// A register-blocked matrix product for small matrices whose rows are padded to whole vectors.
#pragma once

#include <algorithm>

#include "simd.h"

namespace phylojax {

template <class Real>
constexpr int64_t padded(int64_t states) {
  return (states + kLanesOf<Real> - 1) / kLanesOf<Real> * kLanesOf<Real>;
}

// The loops over a row unroll if its width is known when compiling.
template <class Real, int64_t kStates>
struct Width {
  static constexpr int64_t width = padded<Real>(kStates);
  explicit Width(int64_t) {}
};

constexpr int64_t kAnyStates = 0;

template <class Real>
struct Width<Real, kAnyStates> {
  const int64_t width;
  explicit Width(int64_t states) : width(padded<Real>(states)) {}
};

// a @ b. The strides of `a` are free, so it can be read transposed.
template <class Real, int64_t kStates>
struct Product : Width<Real, kStates> {
  using Width<Real, kStates>::width;
  using Part = VectorOf<Real>;
  const Real* a;
  int64_t a_row_stride, a_column_stride;
  const Real* b;  // [depth, width]
  int64_t height, depth;

  // Calls finish(row, column, vector) while the vector is in its register. The memory that this
  // touches is then waited for during the next products. Rows of any width take so many shapes of
  // tile that they share one copy of the code, and pass through `spare`.
  template <class F>
  PHYLOJAX_INLINE void each(Real* spare, F finish) const {
    if constexpr (kStates) {
      in_tiles(finish);
    } else {
      into<false>(spare);
      for (int64_t row = 0; row < height; ++row, spare += width) {
        for (int64_t k = 0; k < width; k += kWidth) finish(row, k, load<Part>(spare + k));
      }
    }
  }

  template <bool kAdd>
  PHYLOJAX_INLINE void into(Real* out) const {
    write(out, kAdd);
  }

 private:
  PHYLOJAX_APART void write(Real* out, bool adds) const {
    in_tiles([&](int64_t row, int64_t column, Part x) PHYLOJAX_LAMBDA {
      Real* at = out + row * width + column;
      store(at, adds ? load<Part>(at) + x : x);
    });
  }

  template <class F>
  PHYLOJAX_INLINE void in_tiles(F finish) const {
    if constexpr (kStates && padded<Real>(kStates) == 5 * kWidth) {
      tiles<5, kSums / 5>(0, 0, finish);
    } else {
      panels<kRegisters == 32 ? 4 : 3>(0, finish);
    }
  }

  static constexpr int kWidth = kLanesOf<Real>, kSums = kRegisters * 3 / 4;

  template <int kVectors, class F>
  PHYLOJAX_INLINE void panels(int64_t column, F& finish) const {
    // A panel of one vector does too little work for each load, so avoid leaving one behind.
    for (int64_t left;
         (left = (width - column) / kWidth) >= kVectors && (kVectors <= 2 || left != kVectors + 1);
         column += kVectors * kWidth) {
      tiles<kVectors, std::min(kSums / kVectors, 8)>(0, column, finish);
    }
    if constexpr (kVectors > 1) panels<kVectors - 1>(column, finish);
  }

  template <int kVectors, int kRows, class F>
  PHYLOJAX_INLINE void tiles(int64_t row, int64_t column, F& finish) const {
    for (; row + kRows <= height; row += kRows) tile<kVectors, kRows>(row, column, finish);
    if constexpr (kRows > 1) tiles<kVectors, (kRows > 4 ? 4 : kRows / 2)>(row, column, finish);
  }

  template <int kVectors, int kRows, class F>
  PHYLOJAX_INLINE void tile(int64_t row, int64_t column, F& finish) const {
    const int64_t stride = width, row_stride = a_row_stride, column_stride = a_column_stride;
    Part sums[kRows * kVectors];
    PHYLOJAX_UNROLL
    for (int k = 0; k < kRows * kVectors; ++k) sums[k] = Part{};
    const Real *x = a + row * row_stride, *y = b + column;
#pragma GCC unroll 2
    for (int64_t left = depth; left > 0; --left, x += column_stride, y += stride) {
      if constexpr (kVectors > kRows) {  // the fewer stay in registers, and the others pass by
        PHYLOJAX_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const Part passing = in_register(load<Part>(y + v * kWidth));
          PHYLOJAX_UNROLL
          for (int r = 0; r < kRows; ++r) sums[r * kVectors + v] += x[r * row_stride] * passing;
        }
      } else {
        PHYLOJAX_UNROLL
        for (int k = 0; k < kRows * kVectors; ++k) {
          sums[k] += x[k / kVectors * row_stride] * load<Part>(y + k % kVectors * kWidth);
        }
      }
    }
    PHYLOJAX_UNROLL
    for (int k = 0; k < kRows * kVectors; ++k) {
      finish(row + k / kVectors, column + k % kVectors * kWidth, sums[k]);
    }
  }
};

}  // namespace phylojax
