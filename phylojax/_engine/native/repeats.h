// Finds the rows of one block, as ../repeats.py does in NumPy.
#pragma once

#include <numeric>

#include "problem.h"
#include "scratch.h"
#include "simd.h"

namespace phylojax {

// Numbers the distinct pairs of a node. Where that would take longer than the rows it saves, it
// keeps pairs that repeat, or that no pattern shows.
template <class Index>
class Numbering {
 public:
  // `row_cost` is the time that a row takes, over the time that numbering takes for one pattern.
  Numbering(int64_t patterns, double row_cost, Scratch& scratch)
      : patterns_(patterns),
        row_cost_(row_cost),
        most_keys_(std::min<int64_t>(32 * patterns + 256, 1 << 16)),
        numbers_(scratch.take<Index>(most_keys_)) {
    std::fill_n(numbers_, most_keys_, kFree);
    while ((int64_t{1} << bits_) < 8 * patterns) ++bits_;
    hashed_ = scratch.take<Index>(int64_t{1} << bits_);
  }

  // Turns `left` into the row of each pattern, lists the pair of each row, and returns how many.
  int64_t operator()(Index* __restrict left, const Index* __restrict right, int64_t lefts,
                     int64_t rights, Index* __restrict pairs) const {
    const int64_t keys = lefts * rights, count = patterns_;
    const double most_saved = (count - std::max(lefts, rights)) * row_cost_;
    if (most_saved < (keys > most_keys_ ? kHashing : 1) * count) return all(left, right, pairs);
    if (keys > most_keys_) return by_hashing(left, right, pairs);
    const Index stride = rights;
    for (int64_t i = 0; i < count; ++i) left[i] = left[i] * stride + right[i];
    if (keys > count || keys * row_cost_ > count / 2) return by_table(left, rights, pairs);
    for (int64_t l = 0; l < lefts; ++l) {
      for (int64_t r = 0; r < rights; ++r) *pairs++ = l, *pairs++ = r;
    }
    return keys;
  }

  // A row for each pattern.
  int64_t all(Index* __restrict left, const Index* __restrict right,
              Index* __restrict pairs) const {
    const int64_t count = patterns_;
    for (int64_t i = 0; i < count; ++i) pairs[2 * i] = left[i], pairs[2 * i + 1] = right[i];
    std::iota(left, left + count, Index{});
    return count;
  }

 private:
  static constexpr double kHashing = 5;  // times as slow as the table
  static constexpr Index kFree = std::numeric_limits<Index>::max();

  // Turns each pattern's key into its row. The table is left free again.
  int64_t by_table(Index* __restrict keys, uint64_t rights, Index* __restrict pairs) const {
    Index* __restrict numbers = numbers_;
    const uint64_t reciprocal = ((uint64_t{1} << 32) + rights - 1) / rights;
    int64_t count = 0;
#pragma GCC unroll 8
    for (const Index* end = keys + patterns_; keys < end; ++keys) {
      const uint64_t key = *keys;
      if (__builtin_expect((*keys = numbers[key]) != kFree, true)) continue;
      const uint64_t left = key * reciprocal >> 32;
      pairs[2 * count] = left, pairs[2 * count + 1] = key - left * rights;
      *keys = numbers[key] = count++;
    }
    for (int64_t k = 0; k < count; ++k) numbers[pairs[2 * k] * rights + pairs[2 * k + 1]] = kFree;
    return count;
  }

  int64_t by_hashing(Index* __restrict left, const Index* __restrict right,
                     Index* __restrict pairs) const {
    const int64_t patterns = patterns_, shift = 64 - bits_, mask = (int64_t{1} << bits_) - 1;
    Index* __restrict hashed = hashed_;
    std::fill_n(hashed, mask + 1, kFree);
    int64_t count = 0;
    for (int64_t i = 0; i < patterns; ++i) {
      const Index l = left[i], r = right[i];
      pairs[2 * count] = l, pairs[2 * count + 1] = r;  // where a free place leads
      uint64_t at = (uint64_t(l) << 24 ^ r) * 0x9E3779B97F4A7C15 >> shift;
      int64_t row = std::min<int64_t>(hashed[at], count);
      while ((pairs[2 * row] ^ l) | (pairs[2 * row + 1] ^ r))
        row = std::min<int64_t>(hashed[at = (at + 1) & mask], count);
      left[i] = hashed[at] = row;
      count += row == count;
    }
    return count;
  }

  const int64_t patterns_;
  const double row_cost_;
  const int64_t most_keys_;
  Index *numbers_, *hashed_;
  int bits_ = 4;
};

// Sets each node's first row and number of rows, and returns how many there are. `pairs` has room
// for a row for each node and pattern. show(tip, symbols) sets those of a tip, and returns a number
// above them all, or 0 for a tip with one row. Without a cost, every pattern has its own rows.
template <class Index, class Count, class Show>
int64_t find_rows(Show show, int64_t tips, int64_t patterns, const Children* children,
                  double row_cost, Count* spans, Index* pairs) {
  Scratch scratch;
  const Numbering<Index> number(patterns, row_cost, scratch);
  const Index* zeros = scratch.zeros<Index>(patterns);
  std::vector<Index*> rows(2 * tips - 1), unused;  // of each pattern, until the parent has them
  int64_t total = 0;
  auto add = [&](int64_t node, int64_t count) {
    spans[2 * node] = total, total += spans[2 * node + 1] = count;
  };
  for (int64_t node = tips; node < 2 * tips - 1; ++node) {
    const auto [left, right] = children[node - tips];
    for (int64_t tip : {left, right}) {
      if (tip >= tips) continue;
      if (unused.empty()) unused.push_back(scratch.take<Index>(patterns));
      rows[tip] = unused.back(), unused.pop_back();
      if (const int64_t kinds = show(tip, rows[tip])) {
        add(tip, number(rows[tip], zeros, kinds, 1, pairs + 2 * total));
      } else {
        std::fill_n(rows[tip], patterns, 0), std::fill_n(pairs + 2 * total, 2, 0), add(tip, 1);
      }
    }
    rows[node] = rows[left], unused.push_back(rows[right]);
    add(node, node == 2 * tips - 2 ? number.all(rows[node], rows[right], pairs + 2 * total)
                                   : number(rows[node], rows[right], spans[2 * left + 1],
                                            spans[2 * right + 1], pairs + 2 * total));
  }
  return total;
}

// Copies a tip's symbols, and returns a number above them all.
template <class Symbol, class Index>
int64_t copy_symbols(const Symbol* __restrict symbols, int64_t count, Index* __restrict out) {
  Symbol most = 0;
  for (int64_t i = 0; i < count; ++i) most = larger(most, symbols[i]);
  std::copy_n(symbols, count, out);
  return most + 1;
}

}  // namespace phylojax
