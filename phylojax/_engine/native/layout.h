// What the two layouts, narrow.h and wide.h, have in common.
//
// A layout arranges the rows of one pass, which is the share of the classes that one walk over the
// tree computes. Rows are doubles or floats, and padding is always zero. It provides:
//   Squares                 how the pass's transition matrices are computed, in doubles
//   take, give              those matrices to its own form, and their gradients back
//   show                    the table whose rows the tips choose from
//   tip, join               a node's rows; they return the smallest entry
//   reverse_table           the gradient by that table, before reverse_tip clears the adjoints
//   reverse_tip, reverse_join
//   rescale, multiply       by a power of two for each row and class
//   meet, reverse_meet      the sum over the states of the product of the root's children
//   weigh, reverse_weigh    the sum over the states of the root's own rows, under some weights
//   join_tangents, reverse_join_with_tangents, for tangents.h
//   meet_three              the sum over the states where three messages meet, for messages.h
//   at                      where one entry lies
#pragma once

#include "problem.h"
#include "simd.h"

namespace phylojax {

template <class Real>
struct Rows {
  Real* values;
  Real* adjoints;  // the derivative of the total by `values`
  int64_t count;
};

// One inner node: row i is made from the rows pairs[i] of its children.
template <class Real>
struct Step {
  Rows<Real> left, right, out;
  const Pair* pairs;
};

// Three messages at one node: pattern i has the rows pairs[i] of two, and row index[i] of the
// third. Both lists go on to a whole number of vectors.
template <class Real>
struct Meeting {
  Rows<Real> left, right;
  const Pair* pairs;
  const uint16_t* index;
  int64_t third_rows, count;
  const Real* weights;  // one row
};

template <class Layout>
int64_t passes_of(const Sizes& n) {
  return (n.classes + Layout::kClasses - 1) / Layout::kClasses;
}

// A node is rescaled if any of its entries is below kLeast, so the product of two nodes that are
// not cannot underflow. Rescaled rows reach 2^kTop, which lets floats use more of their range. So a
// node is also rescaled if it may be above 2^kMostTop.
template <class Real>
struct Range {
  static constexpr bool kSingle = sizeof(Real) == 4;
  static constexpr int kTop = kSingle ? 24 : 0, kMostTop = 2 * kTop;
  static constexpr Real kLeast = kSingle ? 0x1p-52 : 0x1p-256;
  static constexpr Real kMostLost = std::numeric_limits<Real>::min() * 0x1p20;  // in one step

  // The power of two that brings a row's largest entry to just below 2^kTop. A row of zeros is
  // taken to be as large as its node's `ceiling`, so that derivatives pass through it unharmed.
  template <class T>
  PHYLOJAX_INLINE static T factor(T size, Real ceiling) {
    using Bits = Integers<Real>;
    constexpr int kShift = kMantissa<Real>, kBias = kExponentBias<Real>;
    size = size == 0 ? ceiling / 2 - T{} : size;
    if constexpr (kSingle) size = larger(size, 0x1p-102f - T{});  // or the factor would overflow
    const auto exponent = reinterpret<Integers<T>>(size) & (Bits{2 * kBias + 1} << kShift);
    return reinterpret<T>((Bits{kBias} << kShift) - exponent + (Bits{kBias + kTop - 1} << kShift));
  }
};

}  // namespace phylojax
