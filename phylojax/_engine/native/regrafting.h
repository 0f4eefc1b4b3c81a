// Subtree regrafts in a time tree whose nodes have states. The root and the tips keep their
// heights. Each move comes from one mixture of reversible ones, so any run of them is reversible.
#pragma once

#include "tree_prior.h"

namespace phylojax::histories {

class Regrafter {
 public:
  int rearranged = 0;     // the moves that have changed the topology
  double prior_gain = 0;  // of all accepted moves, under the tabulated prior

  Regrafter(Topology& tree, double* heights, std::vector<Grafter>& grafters, TabulatedPrior& prior,
            Required& required, Random& random)
      : tree_(tree),
        heights_(heights),
        grafters_(grafters),
        prior_(prior),
        required_(required),
        random_(random),
        latest_(heights, heights + tree.root + 1) {
    for (int k = tree.root; k > 0; --k) {
      const int node = tree.downward[k];
      latest_[tree.parents[node]] = std::min(latest_[tree.parents[node]], latest_[node]);
    }
  }

  // A move that fails still draws the joint's states anew. The root never does more than that.
  void step() {
    Regraft& move = move_;
    move.node = random_.below(tree_.root), move.joint = tree_.parents[move.node];
    move.below[0] = tree_.sibling(move.node), move.height[0] = heights_[move.joint];
    move.withdraw();
    double ratio = 1;
    if (move.joint != tree_.root) prune(), ratio = propose();
    find_descents();
    if (!required_.follow(move, 1)) required_.follow(move, 0), move.withdraw(), find_descents();

    const double of_prior = prior_.log_ratio(move.height[0], move.height[1]);
    double gain = of_prior;
    for (Grafter& grafter : grafters_) gain += grafter.compare(move);
    const bool is_accepted = move.is_proposed() && random_.uniform() < ratio * std::exp(gain);
    if (is_accepted) {
      prior_.move(move.height[0], move.height[1]), heights_[move.joint] = move.height[1];
      prior_gain += of_prior, rearranged += move.below[0] != move.below[1];
    } else {
      required_.follow(move, 0);
    }
    if (move.joint != tree_.root) attach(move.below[is_accepted]);
    for (Grafter& grafter : grafters_) grafter.graft(move, is_accepted);
  }

 private:
  static constexpr int kTries = 32;          // to find a branch at the joint's height
  static constexpr double kSurveys = 30;     // per move and over the tips, so a sweep stays linear
  static constexpr double kMismatch = 0.01;  // the factor on a branch's weight in a survey
  static constexpr int kMostMismatches = 4;  // that count there, or that it looks past

  struct Surveyed {
    int node, mismatches;  // a branch, and the sites at which it differs from the subtree
    int fewest_above;      // of those, on the way from the root
  };

  // Chooses the new place, and returns the Hastings ratio.
  double propose() {
    const double lot = random_.uniform();
    if (prior_.bins && lot < std::min(0.1, kSurveys / tree_.tips)) return survey();
    if (prior_.bins && lot < 0.6) return slide();
    if (!spans(move_.below[0])) return 1;
    move_.below[1] = random_.below(4) ? nearby() : anywhere();
    return 1;
  }

  // Any branch at the joint's height.
  int anywhere() {
    for (int k = 0; k < kTries; ++k) {
      if (const int node = random_.below(tree_.root); spans(node)) return node;
    }
    return move_.below[0];
  }

  // A walk on the genealogy of the branches at the joint's height, which tosses a coin at each
  // fork. Both directions meet the same forks, so the proposal is symmetric.
  int nearby() {
    auto reaches = [&](int node) { return latest_[node] < move_.height[0]; };
    int node = move_.below[0];
    while (node != tree_.root && !(reaches(tree_.sibling(node)) && random_.below(2)))
      node = tree_.parents[node];
    if (node == tree_.root) return move_.below[0];
    for (node = tree_.sibling(node); heights_[node] >= move_.height[0];) {
      const auto [left, right] = tree_.children[node];
      node = !reaches(right) || (reaches(left) && random_.below(2)) ? left : right;
    }
    return node;
  }

  // A short walk from branch to branch that never turns back, and then any height on the last one.
  // A walk that would leave the tree ends on the first branch.
  double slide() {
    int node = move_.below[0];
    for (bool is_down = random_.below(2); random_.below(4);) {
      if (is_down) {
        node = tree_.children[node][random_.below(2)];
      } else {
        is_down = random_.below(2);
        node = is_down ? tree_.sibling(node) : tree_.parents[node];
      }
      if (node < 0 || node == tree_.root || !(room(node) > 0)) {
        node = move_.below[0];
        break;
      }
    }
    place_on(node);
    return room(node) / room(move_.below[0]);
  }

  // Any place in the tree, and most often one whose states are nearest to the subtree's. That
  // reaches the other homes of a sequence that lacks data, or has a change that arose twice.
  // Clades that lead far away from the subtree are left out, and no survey moves it out of those.
  double survey() {
    int at_root = 0, least = 1 << 30;
    for (Grafter& grafter : grafters_) at_root += grafter.mismatches_at_root(move_);
    surveyed_.clear();
    for (int child : tree_.children[tree_.root]) surveyed_.push_back({child, at_root, at_root});
    for (size_t k = 0; k < surveyed_.size(); ++k) {
      const int node = surveyed_[k].node;
      int gained = 0, lost = 0;
      for (Grafter& grafter : grafters_) grafter.count_matches(move_, node, gained, lost);
      const int mismatches = surveyed_[k].mismatches -= gained;
      const int fewest = std::min(surveyed_[k].fewest_above, mismatches);
      least = std::min(least, mismatches);
      if (node < tree_.tips || heights_[node] <= heights_[move_.node]) continue;
      if (mismatches + lost > fewest + kMostMismatches) continue;
      for (int child : tree_.children[node])
        surveyed_.push_back({child, mismatches + lost, fewest});
    }
    double factors[kMostMismatches + 1] = {1}, back = 0;
    for (int k = 0; k < kMostMismatches; ++k) factors[k + 1] = factors[k] * kMismatch;
    auto density = [&](int mismatches) {
      return factors[std::min(mismatches - least, kMostMismatches)];
    };
    weights_.clear();
    for (auto [node, mismatches, _] : surveyed_) {
      weights_.push_back(room(node) * density(mismatches));
      if (node == move_.below[0]) back = density(mismatches);
    }
    const auto [node, mismatches, _] = surveyed_[random_.choose(weights_.data(), weights_.size())];
    place_on(node);
    return back / density(mismatches);
  }

  bool spans(int node) const {
    return heights_[node] < move_.height[0] && move_.height[0] < heights_[tree_.parents[node]];
  }

  // The time on a branch that lies above the subtree.
  double room(int node) const {
    return heights_[tree_.parents[node]] - std::max(heights_[node], heights_[move_.node]);
  }

  void place_on(int node) {
    move_.below[1] = node;
    move_.height[1] = heights_[tree_.parents[node]] - random_.uniform() * room(node);
  }

  void prune() {
    for (Grafter& grafter : grafters_) grafter.prune(move_);
    replace(move_.joint, move_.below[0]);
    refresh(tree_.parents[move_.below[0]]);
  }

  void attach(int below) {
    replace(below, move_.joint);
    tree_.children[move_.joint] = {move_.node, below}, tree_.parents[below] = move_.joint;
    latest_[move_.joint] = std::min(latest_[move_.node], latest_[below]);
    refresh(tree_.parents[move_.joint]);
  }

  void replace(int old, int node) {
    const int parent = tree_.parents[node] = tree_.parents[old];
    tree_.children[parent][tree_.children[parent][1] == old] = node;
  }

  void refresh(int node) {
    for (;; node = tree_.parents[node]) {
      const auto [left, right] = tree_.children[node];
      const double latest = std::min(latest_[left], latest_[right]);
      if (std::exchange(latest_[node], latest) == latest || node == tree_.root) return;
    }
  }

  void find_descents() {
    int tops[2] = {tree_.parents[move_.below[0]], tree_.parents[move_.below[1]]};
    for (auto& descent : move_.descents) descent.clear();
    while (tops[0] != tops[1]) {
      const bool side =
          tops[0] == tree_.root || (tops[1] != tree_.root && heights_[tops[1]] < heights_[tops[0]]);
      move_.descents[side].push_back(tops[side]);
      tops[side] = tree_.parents[tops[side]];
    }
    for (auto& descent : move_.descents) std::reverse(descent.begin(), descent.end());
  }

  Topology& tree_;
  double* heights_;
  std::vector<Grafter>& grafters_;
  TabulatedPrior& prior_;
  Required& required_;
  Random& random_;
  Vector latest_;  // the least height below each node
  Regraft move_;
  std::vector<Surveyed> surveyed_;
  Vector weights_;
};

}  // namespace phylojax::histories
