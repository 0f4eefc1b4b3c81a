// Keeps rows within the range of their type. A row stands for its values times 2^exponent, with an
// exponent for each class. Most nodes are far from underflow, and have no exponents at all.
#pragma once

#include <cmath>

#include "layout.h"
#include "scratch.h"

namespace phylojax {

template <class Layout>
class Scaling {
  using Real = typename Layout::Real;
  static constexpr int kClasses = Layout::kClasses;

 public:
  // `passes` is how many the reverse sweep will come back to.
  Scaling(const Layout& layout, const Sizes& n, const Slots& slots, int64_t slot_rows,
          int64_t passes, Scratch& scratch)
      : layout_(layout),
        slots_(slots),
        slot_rows_(slot_rows),
        stride_(passes ? n.nodes() : 0),
        all_(scratch.take<Node>(std::max<int64_t>(passes, 1) * n.nodes())),
        exponents_(scratch.take<Exponents>(slots.count * slot_rows)),
        factors_(scratch.take<Real>(slot_rows * kClasses)) {}

  void keep(int64_t rows, Scratch& scratch) { factors_ = scratch.take<Real>(rows * kClasses); }
  void select(int64_t pass) { nodes_ = all_ + pass * stride_; }
  void start(int64_t tip) { nodes_[tip] = {}; }

  PHYLOJAX_INLINE void join(int64_t node, int64_t left, int64_t right, const Pair* pairs,
                            int64_t count) {
    const Node a = nodes_[left], b = nodes_[right];
    nodes_[node] = {static_cast<int16_t>(a.top + b.top), a.has_exponents || b.has_exponents, false};
    if (!nodes_[node].has_exponents) return;
    const Exponents *x = exponents(left), *y = exponents(right);
    Exponents* __restrict out = exponents(node);
    if (!b.has_exponents) {
      for (int64_t i = 0; i < count; ++i) out[i] = x[pairs[i].left];
    } else if (!a.has_exponents) {
      for (int64_t i = 0; i < count; ++i) out[i] = y[pairs[i].right];
    } else {
      for (int64_t i = 0; i < count; ++i) out[i] = x[pairs[i].left] + y[pairs[i].right];
    }
  }

  bool is_due(int64_t node, Real least) const {
    return least < Range<Real>::kLeast || nodes_[node].top > Range<Real>::kMostTop;
  }

  // `first` is where the node's rows are kept.
  void rescale(int64_t node, Rows<Real> rows, int64_t first) {
    Real* factors = factors_ + first * kClasses;
    if (layout_.used(1) < layout_.row_size) std::fill_n(factors, rows.count * kClasses, Real{1});
    layout_.rescale(rows, ceiling(node), factors);
    int32_t* __restrict out = reinterpret_cast<int32_t*>(exponents(node));
    const int32_t kept = nodes_[node].has_exponents ? -1 : 0;
    for (int64_t k = 0; k < rows.count * kClasses; ++k) {
      const auto biased =
          static_cast<int32_t>(reinterpret<Integers<Real>>(factors[k]) >> kMantissa<Real>);
      out[k] = (out[k] & kept) + kExponentBias<Real> - biased;
    }
    nodes_[node] = {Range<Real>::kTop, true, true};
  }

  void reverse(int64_t node, Rows<Real> rows, int64_t first) const {
    if (nodes_[node].is_rescaled)
      layout_.multiply(rows.adjoints, rows.count, factors_ + first * kClasses);
  }

  // No entry of the node is above this.
  Real ceiling(int64_t node) const { return std::ldexp(Real{1}, nodes_[node].top); }

  // The exponents of one class, to every `stride`th place of `out`.
  void copy(int64_t node, int c, int64_t count, double* out, int64_t stride) const {
    const int32_t* own = reinterpret_cast<const int32_t*>(exponents(node)) + c;
    const int32_t kept = nodes_[node].has_exponents ? -1 : 0;
    for (int64_t i = 0; i < count; ++i) out[i * stride] = own[i * kClasses] & kept;
  }

 private:
  struct Node {
    int16_t top;  // the exponent of its ceiling
    bool has_exponents, is_rescaled;
  };
  using Exponents = Several<int32_t, kClasses>;

  Exponents* exponents(int64_t node) const { return exponents_ + slots_.of[node] * slot_rows_; }

  const Layout& layout_;
  const Slots& slots_;
  const int64_t slot_rows_, stride_;
  Node *all_, *nodes_ = nullptr;
  Exponents* exponents_;
  Real* factors_;  // [row, class]
};

}  // namespace phylojax
