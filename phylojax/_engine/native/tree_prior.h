// What the regrafts know of the tree prior: a table of its density, and the clades that must stay.
#pragma once

#include "grafting.h"

namespace phylojax::histories {

// A density of heights, tabulated in equal bins up to the root. Each inner node adds its bin's
// `logs`, and each pair of lineages takes away the growth of `exposures` while it lasts. Without
// any bins, the nodes keep their heights.
class TabulatedPrior {
 public:
  const int bins;

  TabulatedPrior(const Topology& tree, const double* heights, const double* logs,
                 const double* exposures, int bins)
      : bins(bins),
        logs_(logs),
        exposures_(exposures),
        scale_(bins / heights[tree.root]),
        sums_(bins + 1) {
    for (int node = 0; bins && node <= tree.root; ++node)
      add(bin(heights[node]), node < tree.tips ? 1 : -1);
  }

  // The log of the ratio of the densities, if an inner node goes from one height to another.
  double log_ratio(double from, double to) const {
    if (from == to) return 0;
    const int a = bin(from), b = bin(to);
    const double waits = waited(b) - waited(a) + std::max(exposures_[a] - exposures_[b], 0.0);
    return logs_[b] - logs_[a] - waits;
  }

  void move(double from, double to) {
    if (from != to) add(bin(from), 1), add(bin(to), -1);
  }

 private:
  int bin(double height) const { return std::fmax(std::fmin(height * scale_, bins - 1), 0); }

  void add(int bin, int lineages) {
    for (int k = bin + 1; k <= bins; k += k & -k)
      sums_[k][0] += lineages, sums_[k][1] += lineages * exposures_[bin];
  }

  // The integral of the number of lineages over the exposure, from 0 to this bin.
  double waited(int bin) const {
    double total = 0;
    for (int k = bin; k > 0; k -= k & -k) total += sums_[k][0] * exposures_[bin] - sums_[k][1];
    return total;
  }

  const double *logs_, *exposures_;
  const double scale_;
  std::vector<std::array<double, 2>> sums_;  // a Fenwick tree of lineages, and those times exposure
};

// The clades and splits that must stay, hashed as in bayes/_topology/constraint.py.
class Required {
 public:
  Required(const Topology& tree, const uint64_t* weights, const uint64_t* sums,
           const int32_t* groups, int count)
      : sums_(sums),
        groups_(groups),
        count_(count),
        below_(weights, weights + tree.root + 1),
        found_(count) {
    for (int k = 0; k < count; ++k)
      require(groups[k] >= 0 && groups[k] < count, "a group is out of range");
    for (int k = tree.root; k > 0; --k) {
      const int node = tree.downward[k];
      below_[tree.parents[node]] += below_[node];
      tally(below_[node], 1);
    }
    lost_ = 0;
  }

  // Notes that the subtree goes to this place, and returns whether the tree then has them all.
  bool follow(const Regraft& move, int place) {
    if (!count_ || move.below[0] == move.below[1]) return true;
    const uint64_t moved = below_[move.node];
    auto replace = [&](int node, uint64_t sum) {
      tally(below_[node], -1), tally(below_[node] = sum, 1);
    };
    for (int node : move.descents[!place]) replace(node, below_[node] - moved);
    for (int node : move.descents[place]) replace(node, below_[node] + moved);
    replace(move.joint, below_[move.below[place]] + moved);
    return lost_ == 0;
  }

 private:
  void tally(uint64_t sum, int change) {
    const uint64_t* at = std::lower_bound(sums_, sums_ + count_, sum);
    if (at == sums_ + count_ || *at != sum) return;
    int& found = found_[groups_[at - sums_]];
    lost_ += (found + change == 0) - (found == 0);
    found += change;
  }

  const uint64_t* sums_;
  const int32_t* groups_;
  const int count_;
  std::vector<uint64_t> below_;
  std::vector<int> found_;  // the nodes that stand for each group
  int lost_ = 0;
};

}  // namespace phylojax::histories
