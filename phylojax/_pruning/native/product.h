// A register-blocked matrix product for small matrices whose rows are padded to whole vectors.
#pragma once

#include "simd.h"

namespace phylojax {

constexpr int64_t padded(int64_t states) { return (states + kLanes - 1) / kLanes * kLanes; }

// The loops over a row unroll if its width is known when compiling.
template <int64_t kWidth>
struct FixedWidth {
  static constexpr int64_t width = kWidth;
  explicit FixedWidth(int64_t) {}
};

struct AnyWidth {
  const int64_t width;
  explicit AnyWidth(int64_t states) : width(padded(states)) {}
};

// out (+)= a @ b. The strides of `a` are free, so it can be read transposed.
template <class Width>
struct Product : Width {
  using Width::width;
  const double* a;
  int64_t a_row_stride, a_column_stride;
  const double* b;  // [depth, width]
  double* out;      // [height, width]
  int64_t height, depth;

  template <bool kAdd>
  void run() const {
    panels<kAdd, kRegisters == 32 ? 4 : 3>(0);
  }

 private:
  template <bool kAdd, int kVectors>
  void panels(int64_t column) const {
    constexpr int kSums = kRegisters * 3 / 4;
    constexpr int kRows = kSums / kVectors < 8 ? kSums / kVectors : 8;
    // A panel of one vector does too little work for each load, so avoid leaving one behind.
    for (int64_t left;
         (left = (width - column) / kLanes) >= kVectors && (kVectors <= 2 || left != kVectors + 1);
         column += kVectors * kLanes) {
      tiles<kAdd, kVectors, kRows>(0, column);
    }
    if constexpr (kVectors > 1) panels<kAdd, kVectors - 1>(column);
  }

  template <bool kAdd, int kVectors, int kRows>
  void tiles(int64_t row, int64_t column) const {
    for (; row + kRows <= height; row += kRows) tile<kAdd, kVectors, kRows>(row, column);
    if constexpr (kRows > 1) tiles<kAdd, kVectors, (kRows > 4 ? 4 : kRows / 2)>(row, column);
  }

  template <bool kAdd, int kVectors, int kRows>
  PHYLOJAX_INLINE void tile(int64_t row, int64_t column) const {
    const int64_t stride = width, row_stride = a_row_stride, column_stride = a_column_stride;
    double* corner = out + row * stride + column;
    Vector sums[kRows * kVectors];
    PHYLOJAX_UNROLL
    for (int k = 0; k < kRows * kVectors; ++k) {
      const double* at = corner + k / kVectors * stride + k % kVectors * kLanes;
      sums[k] = kAdd ? load<Vector>(at) : Vector{};
    }
    const double *x = a + row * row_stride, *y = b + column;
    for (int64_t left = depth; left > 0; --left, x += column_stride, y += stride) {
      PHYLOJAX_UNROLL
      for (int k = 0; k < kRows * kVectors; ++k) {
        sums[k] += x[k / kVectors * row_stride] * load<Vector>(y + k % kVectors * kLanes);
      }
    }
    PHYLOJAX_UNROLL
    for (int k = 0; k < kRows * kVectors; ++k) {
      store(corner + k / kVectors * stride + k % kVectors * kLanes, sums[k]);
    }
  }
};

}  // namespace phylojax
