// The arrays of one likelihood problem, and the checks that make their indices safe to follow.
// ../contract.py says what the arrays mean.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <utility>
#include <vector>

#include "simd.h"

namespace phylojax {

[[noreturn]] PHYLOJAX_APART inline void refuse(const char* message) {
  throw std::invalid_argument(message);
}

inline void require(bool condition, const char* message) {
  if (!condition) refuse(message);
}

struct Sizes {
  int64_t tips, branches, blocks, patterns, rows, symbols;
  int64_t parts, components, labels, classes, states;  // no labels, if matrices are given

  int64_t nodes() const { return 2 * tips - 1; }
  int64_t root() const { return nodes() - 1; }
};

struct Children {
  int32_t left, right;
};
struct Block {
  int32_t part, first, count;  // its patterns are first .. first + count - 1
};
struct Span {
  int32_t first, count;  // the rows of one node in one block
};
struct Pair {
  uint16_t left, right;  // a row of each child; at a tip, `left` is a symbol
};

// In place of a branch: the last tip may stand for the prior at the tree's own root.
constexpr int32_t kPrior = -2;

struct Plan {
  const Children* children;  // [inner node]
  const int32_t* branches;   // [node], negative where the node has no branch of its own
  const bool* flipped;       // [branch], whether the plan goes along it against time
  const Block* blocks;       // [block]
  const Span* spans;         // [block, node]
  const Pair* pairs;         // [row]
  const int32_t* constant;   // [pattern]
  const double* table;       // [symbol, state], the sets of states
  const int32_t* labels;     // [branch]
  int64_t most_nodes = 0;    // with any padding; 0 if the spans are those of one block
  // [tip, pattern], of either type. They take the place of the directions, spans and pairs.
  const uint8_t* short_symbols = nullptr;
  const uint16_t* long_symbols = nullptr;

  const Span* spans_of(int64_t block) const { return spans + block * most_nodes; }
};

// The parameters of one part, or the gradient with respect to them. Those not given are null.
template <class T>
struct Parameters {
  T* rates;               // [component, label, state, state]
  T* times;               // [branch, class]
  T* root;                // [class, state]
  T* invariant;           // [state]
  T* matrices = nullptr;  // [branch, class, state, state], in place of the rates and times
  T* table = nullptr;     // [symbol, state], in place of the plan's
  T* tips = nullptr;      // [tip, pattern, state], in place of the symbols, for all the parts

  // The part that lies `count` parts further on in the same arrays.
  Parameters skip(int64_t count, const Sizes& n) const {
    auto on = [&](T* first, int64_t size) { return first ? first + count * size : nullptr; };
    const int64_t times_size = n.branches * n.classes, square = n.states * n.states;
    return {on(rates, n.components * n.labels * square),
            on(times, times_size),
            on(root, n.classes * n.states),
            on(invariant, n.states),
            on(matrices, times_size * square),
            on(table, n.symbols * n.states),
            tips};
  }
};

// The sizes of a plan without the steps and the blocks that only pad it.
inline Sizes without_padding(const Plan& plan, Sizes n) {
  while (n.tips > 2 && plan.children[n.tips - 2].left == -1) --n.tips;
  while (n.blocks > 0 && plan.blocks[n.blocks - 1].count == 0) --n.blocks;
  return n;
}

// Checks all of a plan but its spans and pairs, which each block checks for itself.
inline void check_plan(const Plan& plan, const Sizes& n) {
  std::vector<char> joined(n.nodes());
  for (int64_t node = n.tips; node < n.nodes(); ++node) {
    auto [left, right] = plan.children[node - n.tips];
    for (int32_t child : {left, right}) {
      require(child >= 0 && child < node && !joined[child]++, "the steps do not form a tree");
    }
  }
  for (int64_t node = 0; node < n.nodes(); ++node) {
    require(plan.branches[node] < n.branches, "a branch index is out of range");
    require(plan.branches[node] >= (node == n.tips - 1 ? kPrior : -1), "a branch is negative");
  }
  for (int64_t branch = 0; n.labels && branch < n.branches; ++branch) {
    require(plan.labels[branch] >= 0 && plan.labels[branch] < n.labels, "a label is out of range");
  }
  int64_t covered = 0, part = 0;
  for (const Block* block = plan.blocks; block < plan.blocks + n.blocks; ++block) {
    require(block->part >= part && block->part < n.parts, "a block's part is out of range");
    require(block->first == covered && block->count > 0, "the blocks do not cover the patterns");
    covered += block->count;
    part = block->part;
  }
  require(covered <= n.patterns, "the blocks go beyond the patterns");
}

// Checks the spans and constant symbols of one block, and returns the most rows that a node has.
inline int64_t check_block(const Plan& plan, const Sizes& n, int64_t index) {
  const Block block = plan.blocks[index];
  const Span* spans = plan.spans_of(index);
  int64_t least = 0, most = 0, end = 0;
  for (int64_t node = 0; node < n.nodes(); ++node) {
    least = std::min<int64_t>(least, std::min(spans[node].first, spans[node].count));
    most = std::max<int64_t>(most, spans[node].count);
    end = std::max(end, int64_t{spans[node].first} + spans[node].count);
  }
  require(least == 0 && end <= n.rows, "a node's rows are out of range");
  require(spans[n.root()].count == block.count, "the root's rows are not the patterns");
  uint32_t symbol = 0;
  for (int64_t i = 0; i < block.count; ++i) {
    symbol = std::max(symbol, static_cast<uint32_t>(plan.constant[block.first + i]));
  }
  require(symbol < n.symbols, "a constant symbol is out of range");
  return most;
}

inline void check_pairs(const Pair* pairs, int64_t count, int64_t lefts, int64_t rights) {
  uint16_t left = 0, right = 0;
  for (int64_t i = 0; i < count; ++i) {
    left = std::max(left, pairs[i].left);
    right = std::max(right, pairs[i].right);
  }
  require(left < lefts && right < rights, "a row index is out of range");
}

// The order in which a sweep visits the nodes: as they are numbered, but each tip just before its
// parent. If that is depth first, those that wait for their parents form a stack.
struct Order {
  std::vector<int32_t> nodes;
  std::vector<uint8_t> is_odd;  // [node], in its depth

  Order(const Plan& plan, const Sizes& n) : nodes(n.nodes()), is_odd(n.nodes()) {
    int32_t* next = nodes.data() + n.nodes();
    for (int32_t node = n.root(); node >= n.tips; --node) {
      const auto [left, right] = plan.children[node - n.tips];
      is_odd[left] = is_odd[right] = !is_odd[node];
      *--next = node;
      if (right < n.tips) *--next = right;
      if (left < n.tips) *--next = left;
    }
  }
};

}  // namespace phylojax
