// The arrays of one likelihood problem, and the checks that make their indices safe to follow.
// ../contract.py says what the arrays mean.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <vector>

namespace phylojax {

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

struct Sizes {
  int64_t tips, branches, blocks, patterns, rows, symbols;
  int64_t parts, components, labels, classes, states;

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
  const double* table;       // [symbol, state]
  const int32_t* labels;     // [branch]
};

// The parameters of one part, or the gradient with respect to them.
template <class T>
struct Parameters {
  T* rates;      // [component, label, state, state]
  T* times;      // [branch, class]
  T* root;       // [class, state]
  T* invariant;  // [state]

  // The part that lies `count` parts further on in the same arrays.
  Parameters skip(int64_t count, const Sizes& n) const {
    return {rates + count * n.components * n.labels * n.states * n.states,
            times + count * n.branches * n.classes, root + count * n.classes * n.states,
            invariant + count * n.states};
  }
};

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
    require(plan.branches[node] >= (node >= n.tips ? -1 : 0) ||
                (node == n.tips - 1 && plan.branches[node] == kPrior),
            "a tip has no branch");
  }
  for (int64_t branch = 0; branch < n.branches; ++branch) {
    require(plan.labels[branch] >= 0 && plan.labels[branch] < n.labels, "a label is out of range");
  }
  int64_t covered = 0, part = 0;
  for (const Block* block = plan.blocks; block < plan.blocks + n.blocks; ++block) {
    require(block->part >= part && block->part < n.parts, "a block's part is out of range");
    require(block->first == covered && block->count > 0, "the blocks do not cover the patterns");
    covered += block->count;
    part = block->part;
  }
  require(covered == n.patterns, "the blocks do not cover the patterns");
}

// Checks the spans and constant symbols of one block, and returns the most rows that a node has.
inline int64_t check_block(const Plan& plan, const Sizes& n, int64_t index) {
  const Block block = plan.blocks[index];
  const Span* spans = plan.spans + index * n.nodes();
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

// Gives each node a slot of working memory, which it holds until its parent has been computed.
// Few slots are ever in use, so they stay in the cache. The reverse sweep uses the same ones.
struct Slots {
  std::vector<int32_t> of;
  int32_t count = 0;

  Slots(const Plan& plan, const Sizes& n) : of(n.nodes()) {
    std::vector<int32_t> unused;
    auto take = [&](int64_t node) {
      if (unused.empty()) unused.push_back(count++);
      of[node] = unused.back();
      unused.pop_back();
    };
    for (int64_t node = n.tips; node < n.nodes(); ++node) {
      auto [left, right] = plan.children[node - n.tips];
      if (left < n.tips) take(left);
      if (right < n.tips) take(right);
      take(node);
      unused.push_back(of[left]);
      unused.push_back(of[right]);
    }
  }
};

}  // namespace phylojax
