// Keeps rows within the range of their type. A row stands for its values times 2^exponent, with an
// exponent for each class. Most nodes are far from underflow, and have no exponents at all.
#pragma once

#include <cmath>

#include "layout.h"

namespace phylojax {

struct Level {
  int16_t top;  // the exponent of a node's ceiling
  bool has_exponents, is_rescaled;
};

// That of one node's rows in one pass.
template <class Layout>
struct Scale {
  using Real = typename Layout::Real;
  static constexpr int kClasses = Layout::kClasses;
  using Exponents = Several<int32_t, kClasses>;

  Level& level;
  Exponents* exponents;  // [row]

  PHYLOJAX_INLINE void join(Scale left, Scale right, const Pair* pairs, int64_t count) const {
    const Level a = left.level, b = right.level;
    level = {static_cast<int16_t>(a.top + b.top), a.has_exponents || b.has_exponents, false};
    if (!level.has_exponents) return;
    const Exponents *x = left.exponents, *y = right.exponents;
    Exponents* __restrict out = exponents;
    if (!b.has_exponents) {
      for (int64_t i = 0; i < count; ++i) out[i] = x[pairs[i].left];
    } else if (!a.has_exponents) {
      for (int64_t i = 0; i < count; ++i) out[i] = y[pairs[i].right];
    } else {
      for (int64_t i = 0; i < count; ++i) out[i] = x[pairs[i].left] + y[pairs[i].right];
    }
  }

  // Its entries may be larger by this factor than probabilities would make them.
  void grow(double factor) const {
    if (factor > 1 + 1e-9) level.top += std::min(std::ilogb(factor), 1000) + 1;
  }

  bool is_due(Real least) const {
    return least < Range<Real>::kLeast || level.top > Range<Real>::kMostTop;
  }

  // It leaves the factor of each row and class in `factors`.
  PHYLOJAX_APART void rescale(const Layout& layout, Rows<Real> rows, Real* factors) const {
    if (layout.used(1) < layout.row_size) std::fill_n(factors, rows.count * kClasses, Real{1});
    layout.rescale(rows, ceiling(), factors);
    int32_t* __restrict out = reinterpret_cast<int32_t*>(exponents);
    const int32_t kept = level.has_exponents ? -1 : 0;
    for (int64_t k = 0; k < rows.count * kClasses; ++k) {
      const auto biased =
          static_cast<int32_t>(reinterpret<Integers<Real>>(factors[k]) >> kMantissa<Real>);
      out[k] = (out[k] & kept) + kExponentBias<Real> - biased;
    }
    level = {Range<Real>::kTop, true, true};
  }

  // No entry is above this.
  Real ceiling() const { return std::ldexp(Real{1}, level.top); }

  // The exponents of one class, to every `stride`th place of `out`.
  PHYLOJAX_INLINE void copy(int c, int64_t count, double* out, int64_t stride) const {
    const int32_t* own = reinterpret_cast<const int32_t*>(exponents) + c;
    for (int64_t i = 0; i < count; ++i)
      out[i * stride] = level.has_exponents ? own[i * kClasses] : 0;
  }
};

}  // namespace phylojax
