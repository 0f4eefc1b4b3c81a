// The rows of a tip: for each symbol, the sum of the matrix rows of the states that it allows.
#pragma once

#include "layout.h"
#include "scratch.h"

namespace phylojax {

template <class Layout>
class Tips {
  using Cell = typename Layout::Cell;
  using Unit = typename Layout::Unit;

 public:
  Tips(const Layout& layout, const Sizes& n, const double* table, Scratch& scratch)
      : layout_(layout),
        weights_(scratch.zeros<double>(n.symbols * layout.states)),
        only_(scratch.take<int64_t>(n.symbols)) {
    for (int64_t symbol = 0; symbol < n.symbols; ++symbol) {
      const double* row = table + symbol * n.states;
      std::copy_n(row, n.states, weights_ + symbol * layout.states);
      const bool plain = std::count(row, row + n.states, 0.0) == n.states - 1;
      const int64_t state = std::find(row, row + n.states, 1.0) - row;
      only_[symbol] = plain && state < n.states ? state : -1;
    }
  }

  void forward(const Pair* pairs, int64_t count, const Cell* matrix, Rows<Cell> out) const {
    for (int64_t i = 0; i < count; ++i) {
      Cell* row = out.values + i * layout_.width;
      clear(layout_, row, 1);
      for_states(pairs[i].left, [&](int64_t at, double weight) { add(weight, matrix + at, row); });
      out.exponents[i] = Integers<Cell>{};
    }
  }

  void reverse(const Pair* pairs, int64_t count, const Cell* adjoints, Cell* gradient) const {
    clear(layout_, gradient, layout_.states);
    for (int64_t i = 0; i < count; ++i) {
      const Cell* row = adjoints + i * layout_.width;
      for_states(pairs[i].left,
                 [&](int64_t at, double weight) { add(weight, row, gradient + at); });
    }
  }

 private:
  // Calls visit(start of the state's matrix row, weight) for the states of a symbol.
  template <class F>
  PHYLOJAX_INLINE void for_states(int64_t symbol, F visit) const {
    // With so few states, a mispredicted branch costs more than the products that it saves.
    if (layout_.states > 4 && only_[symbol] >= 0) return visit(only_[symbol] * layout_.width, 1.0);
    for (int64_t s = 0; s < layout_.states; ++s) {
      visit(s * layout_.width, weights_[symbol * layout_.states + s]);
    }
  }

  PHYLOJAX_INLINE void add(double weight, const Cell* __restrict from, Cell* __restrict to) const {
    const int64_t count = layout_.width / (sizeof(Unit) / sizeof(Cell));
    for (int64_t k = 0; k < count; ++k) {
      reinterpret_cast<Unit*>(to)[k] += weight * reinterpret_cast<const Unit*>(from)[k];
    }
  }

  const Layout& layout_;
  double* weights_;  // [symbol, state]
  int64_t* only_;    // [symbol], its state if it is unambiguous
};

}  // namespace phylojax
