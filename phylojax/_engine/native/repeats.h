// Finds the rows of one block, as ../repeats.py does in NumPy.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace phylojax {

// Numbers the distinct pairs of a node in the order in which they appear.
class Numbering {
 public:
  explicit Numbering(int64_t patterns) : patterns_(patterns) {
    while ((int64_t{1} << bits_) < 4 * patterns) ++bits_;
    table_.resize(std::max<int64_t>(int64_t{1} << bits_, 1 << 14));
  }

  // Sets the row of each pattern, appends the pair of each row, and returns their number.
  template <class Left, class Right, class Index>
  int32_t operator()(Left left, Right right, int64_t lefts, int64_t rights, int32_t* rows,
                     Index* pairs) {
    const bool is_direct = lefts * rights <= static_cast<int64_t>(table_.size());
    const uint64_t mask = (uint64_t{1} << bits_) - 1;
    std::fill_n(table_.begin(), is_direct ? lefts * rights : mask + 1, -1);
    int32_t count = 0;
    for (int64_t i = 0; i < patterns_; ++i) {
      const int32_t l = left(i), r = right(i);
      pairs[2 * count] = l, pairs[2 * count + 1] = r;
      uint64_t at = l * rights + r;
      if (!is_direct) {
        at = at * 0x9E3779B97F4A7C15 >> (64 - bits_);
        while (table_[at] >= 0 && (pairs[2 * table_[at]] != l || pairs[2 * table_[at] + 1] != r)) {
          at = (at + 1) & mask;
        }
      }
      const bool is_new = table_[at] < 0;
      rows[i] = table_[at] = is_new ? count : table_[at];
      count += is_new;
    }
    return count;
  }

 private:
  const int64_t patterns_;
  int bits_ = 4;
  std::vector<int32_t> table_;
};

// `symbols` is [tip, pattern]. `spans` gets each node's first row and number of
// rows. `pairs` has room for a row for each node and pattern. Returns how many there are.
template <class Index>
int64_t find_rows(const uint16_t* symbols, int64_t tips, int64_t patterns, const int32_t* children,
                  int64_t* spans, Index* pairs) {
  Numbering number(patterns);
  std::vector<std::vector<int32_t>> rows(2 * tips - 1), unused;
  int64_t total = 0;
  auto add = [&](int64_t node, auto left, auto right, int64_t lefts, int64_t rights) {
    if (unused.empty()) unused.emplace_back(patterns);
    rows[node] = std::move(unused.back());
    unused.pop_back();
    spans[2 * node] = total;
    total += spans[2 * node + 1] =
        number(left, right, lefts, rights, rows[node].data(), pairs + 2 * total);
  };
  for (int64_t node = tips; node < 2 * tips - 1; ++node) {
    const int32_t* own = children + 2 * (node - tips);
    for (int64_t tip : {own[0], own[1]}) {
      if (tip >= tips) continue;
      const uint16_t* shown = symbols + tip * patterns;
      const int64_t kinds = *std::max_element(shown, shown + patterns) + 1;
      add(
          tip, [=](int64_t i) { return shown[i]; }, [](int64_t) { return 0; }, kinds, 1);
    }
    const int32_t *left = rows[own[0]].data(), *right = rows[own[1]].data();
    if (node == 2 * tips - 2) {  // the root has a row for each pattern
      spans[2 * node] = total, spans[2 * node + 1] = patterns;
      for (int64_t i = 0; i < patterns; ++i, ++total) {
        pairs[2 * total] = left[i], pairs[2 * total + 1] = right[i];
      }
      break;
    }
    add(
        node, [=](int64_t i) { return left[i]; }, [=](int64_t i) { return right[i]; },
        spans[2 * own[0] + 1], spans[2 * own[1] + 1]);
    for (int64_t child : {own[0], own[1]}) unused.push_back(std::move(rows[child]));
  }
  return total;
}

}  // namespace phylojax
