// Subtree regrafts in a time tree whose nodes have states. A subtree's parent, the joint, keeps its
// height, so the usual tree priors do not change. The joint's states are summed out for the
// decision and then drawn anew, so a move costs only the changes between its two places.
#pragma once

#include <utility>

#include "history.h"

namespace phylojax::histories {

// One move, in the tree without the subtree. Place 0 is where the joint was, and 1 the proposal.
struct Regraft {
  int node, joint;
  int below[2];                  // the node whose branch the joint splits
  std::vector<int> descents[2];  // the nodes from the places' common ancestor down to each, neither included
};

// The part of a move that one partition's history plays.
class Grafter {
 public:
  History history;

  // `speeds` are the branches' lengths per unit of time, and `edges` the heights between epochs.
  Grafter(History given, const double* heights, const double* speeds, const double* edges,
          Random& random)
      : history(std::move(given)),
        tree_(history.tree),
        states_(history.states),
        heights_(heights),
        speeds_(speeds),
        edges_(edges),
        random_(random),
        counts_((tree_.root + 1) * history.kinds),
        slots_(history.sites, -1),
        weights_(states_),
        to_node_(history.classes) {
    history.draw_classes(random);
    for (int site = 0; site < history.sites; ++site)
      ++counts(tree_.root)[kind(site, history.root_states[site])];
    for (int node : tree_.downward) {
      if (node == tree_.root) continue;
      std::copy_n(counts(tree_.parents[node]), history.kinds, counts(node));
      for (auto [site, from, to] : history.changes[node]) recount(node, site, from, to);
    }
    for (Place& place : places_) {
      place.to_joint = place.to_below = place.unsplit = to_node_;
      place.unchanged = place.leaving = Vector(history.kinds);
    }
  }

  // The log of the likelihood ratio of the two places.
  double compare(const Regraft& move) {
    gather(move);
    set(to_node_, move.node, move.node, move.joint);
    if (move.below[0] == move.below[1]) return prepare(move, 0), 0;
    prepare(move, 0), prepare(move, 1);
    return log_factor(move, 1) - log_factor(move, 0);
  }

  // Draws the joint's states at one of the places, where the tree already has it.
  void graft(const Regraft& move, int chosen) {
    auto& changes = history.changes;
    const Place& place = places_[chosen];
    const int below = move.below[chosen];
    auto note = [&](int branch, int site, int from, int to) {
      if (from != to) changes[branch].push_back({site, from, to});
    };
    auto join = [&](int site, int above, int at_joint, int at_below, int at_node) {
      if (move.joint == tree_.root) {
        history.root_states[site] = at_joint;
      } else {
        note(move.joint, site, above, at_joint);
      }
      note(below, site, at_joint, at_below), note(move.node, site, at_joint, at_node);
    };
    for (int branch : {move.node, move.joint, move.below[0], below}) {
      if (branch != tree_.root) changes[branch].clear();
    }
    for (const Site& own : sites_) {
      const auto [above, at_below] = own.ends[chosen];
      const int c = history.class_of[own.site];
      weigh(place, c, above, at_below, own.at_node, own.allowed);
      const int at_joint = random_.choose(weights_.data(), states_);
      int at_node = own.at_node;
      if (own.allowed) {
        weights_.assign(own.allowed, own.allowed + states_);
        to_node_[c].multiply<true>(at_joint, weights_.data());
        at_node = random_.choose(weights_.data(), states_);
        recount(move.node, own.site, own.at_node, at_node);
      }
      join(own.site, above, at_joint, at_below, at_node);
      if (chosen) note(move.below[0], own.site, own.ends[0][0], own.ends[0][1]);
    }
    // Rarely, the joint differs from three neighbours that agree.
    const double most = *std::max_element(place.leaving.begin(), place.leaving.end());
    random_.thin(history.sites, most, [&](int site) {
      if (slots_[site] >= 0) return;
      const int state = history.state_at(move.node, site);
      if (random_.uniform() * most >= place.leaving[kind(site, state)]) return;
      weigh(place, history.class_of[site], state, state, state, nullptr);
      weights_[state] = 0;
      join(site, state, random_.choose(weights_.data(), states_), state, state);
    });
    std::copy_n(counts(move.node), history.kinds, counts(move.joint));
    for (auto [site, from, to] : changes[move.node]) recount(move.joint, site, to, from);
  }

 private:
  using ByClass = std::vector<Transition>;

  // A site that changes somewhere between the subtree and the two places.
  struct Site {
    int site, at_node;
    int ends[2][2];                   // of the branch of each place: the upper state, and the lower
    bool is_on_path = false;          // whether it changes in the tree without the subtree
    const double* allowed = nullptr;  // the states of a tip, if they are summed out too
  };

  struct Place {
    bool is_root;
    ByClass to_joint, to_below, unsplit;
    // For each kind of site on which the joint's three neighbours agree: the sum over the joint's
    // states, and the chance that it differs from them.
    Vector unchanged, leaving;
  };

  int* counts(int node) { return &counts_[node * history.kinds]; }
  int kind(int site, int state) const { return history.class_of[site] * states_ + state; }

  void recount(int node, int site, int from, int to) {
    --counts(node)[kind(site, from)], ++counts(node)[kind(site, to)];
  }

  void set(ByClass& transitions, int branch, int lower, int upper) {
    const int epochs = history.epochs;
    auto length = [&](int epoch) {
      const double low = epoch ? std::max(heights_[lower], edges_[epoch - 1]) : heights_[lower];
      const double high = epoch + 1 < epochs ? std::min(heights_[upper], edges_[epoch]) : heights_[upper];
      return speeds_[branch] * std::max(high - low, 0.0);
    };
    for (int c = 0; c < history.classes; ++c)
      transitions[c].set(&history.processes[c * epochs], epochs, length, true);
  }

  // Follows the changes down from the common ancestor. A site's first one tells its state there.
  void gather(const Regraft& move) {
    for (const Site& own : sites_) slots_[own.site] = -1;
    sites_.clear();
    auto follow = [&](int branch, auto apply) {
      for (auto [site, from, to] : history.changes[branch]) {
        if (slots_[site] < 0) {
          slots_[site] = sites_.size();
          sites_.push_back({site, from, {{from, from}, {from, from}}});
        }
        apply(sites_[slots_[site]], to);
      }
    };
    for (int place : {0, 1}) {
      for (int branch : move.descents[place]) {
        follow(branch, [&](Site& own, int to) {
          own.ends[place][0] = own.ends[place][1] = to, own.is_on_path = true;
          if (place == 0) own.at_node = to;
        });
      }
    }
    if (move.joint != tree_.root)
      follow(move.joint, [](Site& own, int to) { own.ends[0][1] = own.at_node = to; });
    follow(move.node, [](Site& own, int to) { own.at_node = to; });
    follow(move.below[0], [](Site& own, int to) { own.ends[0][1] = to; });
    if (move.below[1] != move.below[0])
      follow(move.below[1], [](Site& own, int to) { own.ends[1][1] = to, own.is_on_path = true; });
    if (move.node >= tree_.tips || move.joint == tree_.root) return;
    // A tip is not held back by states that were only drawn for it. Which of them are summed out
    // must not depend on their values, nor on the direction of the move.
    for (Site& own : sites_) {
      if (!own.is_on_path && own.ends[0][0] == own.ends[0][1]) continue;
      const double* allowed = history.allowed(move.node, own.site);
      if (std::count(allowed, allowed + states_, 0.0) < states_ - 1) own.allowed = allowed;
    }
  }

  // Sets the weight of each state of the joint, and returns their sum.
  double weigh(const Place& place, int c, int above, int below, int at_node, const double* allowed) {
    double* weights = weights_.data();
    if (place.is_root) {
      std::copy_n(history.root + c * states_, states_, weights);
    } else {
      std::fill_n(weights, states_, 1.0);
      place.to_joint[c].multiply<true>(above, weights);
    }
    place.to_below[c].multiply<false>(below, weights);
    allowed ? to_node_[c].multiply<false>(allowed, weights)
            : to_node_[c].multiply<false>(at_node, weights);
    return std::accumulate(weights, weights + states_, 0.0);
  }

  void prepare(const Regraft& move, int index) {
    Place& place = places_[index];
    const int below = move.below[index];
    place.is_root = move.joint == tree_.root;
    if (!place.is_root) set(place.to_joint, move.joint, move.joint, tree_.parents[below]);
    set(place.to_below, below, below, move.joint);
    for (int c = 0, k = 0; c < history.classes; ++c) {
      for (int state = 0; state < states_; ++state, ++k) {
        place.leaving[k] = 0;
        if (!counts(move.node)[k]) continue;
        place.unchanged[k] = weigh(place, c, state, state, state, nullptr);
        weights_[state] = 0;
        place.leaving[k] = std::accumulate(weights_.begin(), weights_.end(), 0.0) / place.unchanged[k];
      }
    }
  }

  // The log of the factor by which the subtree at this place multiplies the likelihood.
  double log_factor(const Regraft& move, int index) {
    Place& place = places_[index];
    set(place.unsplit, move.below[index], move.below[index], tree_.parents[move.below[index]]);
    int* others = counts(move.joint);  // free until the graft
    std::copy_n(counts(move.node), history.kinds, others);
    double total = 0;
    for (const Site& own : sites_) {
      const auto [above, below] = own.ends[index];
      if (above == below && below == own.at_node && !own.allowed) continue;
      const int c = history.class_of[own.site];
      --others[kind(own.site, own.at_node)];
      total += std::log(weigh(place, c, above, below, own.at_node, own.allowed) /
                        place.unsplit[c].at(above, below));
    }
    for (int c = 0, k = 0; c < history.classes; ++c) {
      for (int state = 0; state < states_; ++state, ++k) {
        if (others[k] > 0)
          total += others[k] * quick_log(place.unchanged[k] / place.unsplit[c].at(state, state));
      }
    }
    return total;
  }

  const Topology& tree_;
  const int states_;
  const double *heights_, *speeds_, *edges_;
  Random& random_;
  std::vector<int> counts_;  // of the sites of each kind at each node
  std::vector<int> slots_;   // each site's position in `sites_`, or -1
  std::vector<Site> sites_;
  Vector weights_;
  ByClass to_node_;
  Place places_[2];
};

// The clades and splits that must stay, hashed as in bayes/_topology/constraint.py.
class Required {
 public:
  Required(const Topology& tree, const uint64_t* weights, const uint64_t* sums,
           const int32_t* groups, int count)
      : sums_(sums), groups_(groups), count_(count), below_(weights, weights + tree.root + 1),
        found_(count) {
    for (int k = 0; k < count; ++k) require(groups[k] >= 0 && groups[k] < count, "a group is out of range");
    for (int k = tree.root; k > 0; --k) {
      const int node = tree.downward[k];
      below_[tree.parents[node]] += below_[node];
      tally(below_[node], 1);
    }
    lost_ = 0;
  }

  // Notes that the subtree goes to this place, and returns whether the tree then has them all.
  bool follow(const Regraft& move, int place) {
    if (!count_) return true;
    const uint64_t moved = below_[move.node];
    auto replace = [&](int node, uint64_t sum) { tally(below_[node], -1), tally(below_[node] = sum, 1); };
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

// Each move is drawn from one mixture of reversible ones, so any number of them is reversible too.
class Regrafter {
 public:
  Regrafter(Topology& tree, const double* heights, Random& random)
      : tree_(tree), heights_(heights), random_(random), latest_(heights, heights + tree.root + 1) {
    for (int k = tree.root; k > 0; --k) {
      const int node = tree.downward[k];
      latest_[tree.parents[node]] = std::min(latest_[tree.parents[node]], latest_[node]);
    }
  }

  // Makes one move, and returns whether the topology has changed.
  bool step(std::vector<Grafter>& grafters, Required& required) {
    Regraft& move = move_;
    move.node = random_.below(tree_.root), move.joint = tree_.parents[move.node];
    move.below[0] = move.below[1] = tree_.sibling(move.node);
    const bool is_root = move.joint == tree_.root;
    if (!is_root) {
      replace(move.joint, move.below[0]);
      refresh(tree_.parents[move.below[0]]);
      move.below[1] = random_.uniform() < kFarShare ? anywhere() : nearby();
    }
    find_descents();
    if (move.below[1] != move.below[0] && !required.follow(move, 1)) {
      required.follow(move, 0);
      move.below[1] = move.below[0];
      find_descents();
    }
    double gain = 0;
    for (Grafter& grafter : grafters) gain += grafter.compare(move);
    const bool is_proposed = move.below[1] != move.below[0];
    const bool is_accepted = is_proposed && std::log(random_.uniform()) < gain;
    if (is_proposed && !is_accepted) required.follow(move, 0);
    if (!is_root) {
      const int below = move.below[is_accepted];
      replace(below, move.joint);
      tree_.children[move.joint] = {move.node, below}, tree_.parents[below] = move.joint;
      latest_[move.joint] = std::min(latest_[move.node], latest_[below]);
      refresh(tree_.parents[move.joint]);
    }
    for (Grafter& grafter : grafters) grafter.graft(move, is_accepted);
    return is_accepted;
  }

 private:
  static constexpr double kFarShare = 0.25;
  static constexpr int kFarTries = 32;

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

  // Any branch at the joint's height.
  int anywhere() {
    const double height = heights_[move_.joint];
    for (int k = 0; k < kFarTries; ++k) {
      const int node = random_.below(tree_.root);
      if (heights_[node] < height && height < heights_[tree_.parents[node]]) return node;
    }
    return move_.below[0];
  }

  // A walk on the genealogy of the branches at the joint's height, which tosses a coin at each
  // fork. Both directions meet the same forks, so the proposal is symmetric.
  int nearby() {
    const double height = heights_[move_.joint];
    auto reaches = [&](int node) { return latest_[node] < height; };
    int node = move_.below[0];
    if (!(heights_[node] < height && height < heights_[tree_.parents[node]])) return node;
    while (node != tree_.root && !(reaches(tree_.sibling(node)) && random_.below(2)))
      node = tree_.parents[node];
    if (node == tree_.root) return move_.below[0];
    for (node = tree_.sibling(node); heights_[node] >= height;) {
      const auto [left, right] = tree_.children[node];
      node = !reaches(right) || (reaches(left) && random_.below(2)) ? left : right;
    }
    return node;
  }

  void find_descents() {
    int tops[2] = {tree_.parents[move_.below[0]], tree_.parents[move_.below[1]]};
    for (auto& descent : move_.descents) descent.clear();
    while (tops[0] != tops[1]) {
      const bool side = tops[0] == tree_.root || (tops[1] != tree_.root && heights_[tops[1]] < heights_[tops[0]]);
      move_.descents[side].push_back(tops[side]);
      tops[side] = tree_.parents[tops[side]];
    }
    for (auto& descent : move_.descents) std::reverse(descent.begin(), descent.end());
  }

  Topology& tree_;
  const double* heights_;
  Random& random_;
  Vector latest_;  // the least height below each node
  Regraft move_;
};

}  // namespace phylojax::histories
