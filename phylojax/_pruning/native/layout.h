// What the two layouts, narrow.h and wide.h, have in common.
//
// A layout arranges the rows of one pass, which is the share of the classes that one walk over the
// tree computes. It provides:
//   Cell     the values of one state, for each of the pass's kClasses classes
//   Unit     the vector in which whole matrices are added and scaled
//   states   the states that it computes, and `width`, the cells in a row with its padding
//   total    a Unit summed to a Cell
//   multiply, join and reverse_join
// Matrices are stored transposed, as `states` rows of `width` cells, so a step is row @ matrix.
// Padding is always zero.
#pragma once

#include "problem.h"
#include "simd.h"

namespace phylojax {

template <class Cell>
struct Rows {
  Cell* values;               // [row, width]
  Integers<Cell>* exponents;  // [row]; a row stands for values * 2^exponent
  Cell* adjoints;             // [row, width]; the derivative of the total by `values`
};

// One inner node: row i is made from the rows pairs[i] of its children.
template <class Cell>
struct Step {
  Rows<Cell> left, right, out;
  const Pair* pairs;
  int64_t count;
};

template <class Layout, class Cell>
PHYLOJAX_INLINE void clear(const Layout& layout, Cell* rows, int64_t count) {
  for (int64_t k = 0, end = count * layout.width; k < end; ++k) rows[k] = Cell{};
}

template <class Layout, class Cell>
void transpose(const Layout& layout, const Cell* matrix, Cell* __restrict out) {
  for (int64_t i = 0; i < layout.states; ++i) {
    for (int64_t j = 0; j < layout.states; ++j) {
      out[i * layout.width + j] = matrix[j * layout.width + i];
    }
  }
}

}  // namespace phylojax
