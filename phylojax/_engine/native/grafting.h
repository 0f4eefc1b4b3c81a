// What a regraft does to one partition's history. The states of the subtree's parent, the joint,
// are summed out for the decision and then drawn anew. So a move costs only as much as the changes
// between its two places. Where the subtree has no data at one of those, its states are summed out
// too, at the cost of its size.
#pragma once

#include <utility>

#include "history.h"

namespace phylojax::histories {

// One move, in the tree without the subtree. Place 0 is where the joint was, and 1 the proposal.
struct Regraft {
  int node, joint;
  int below[2];      // the node whose branch the joint splits
  double height[2];  // of the joint
  // The nodes on the way down from the common ancestor of the two branches to each.
  std::vector<int> descents[2];

  bool is_proposed() const { return below[0] != below[1] || height[0] != height[1]; }
  void withdraw() { below[1] = below[0], height[1] = height[0]; }
};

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
        any_state_(states_, 1.0),
        in_subtree_(history.classes) {
    history.draw_classes(random);
    for (int site = 0; site < history.sites; ++site)
      ++counts(tree_.root)[kind(site, history.root_states[site])];
    for (int node : tree_.downward) {
      if (node != tree_.root) count_from_parent(node);
    }
    for (Place& place : places_) {
      place.to_joint = place.to_below = place.to_node = place.unsplit = ByClass(history.classes);
      place.unchanged = place.leaving = Vector(history.kinds);
    }
  }

  // Takes out a joint that is not the root. Both its children's changes then start from above it.
  void prune(const Regraft& move) {
    for (const Change& earlier : history.changes[move.joint]) {
      for (int child : {move.node, move.below[0]}) {
        auto& own = history.changes[child];
        const auto later =
            std::find_if(own.begin(), own.end(), [&](auto& x) { return x.site == earlier.site; });
        if (later == own.end()) {
          own.push_back(earlier);
        } else if ((later->from = earlier.from) == later->to) {
          own.erase(later);
        }
      }
    }
  }

  // Starts a comparison of the subtree with all branches: at how many sites it differs from the
  // root.
  int mismatches_at_root(const Regraft& move) {
    start(move);
    for (int node = move.node; node != tree_.root;) {
      for (auto [site, from, to] : history.changes[node]) entry(site, to);
      node = tree_.parents[node == move.node ? move.below[0] : node];
    }
    auto differs = [&](auto& own) {
      return excludes(move, own.site, history.root_states[own.site]);
    };
    return std::count_if(sites_.begin(), sites_.end(), differs);
  }

  // Counts the sites that come to match the subtree on a branch, and those that cease to.
  void count_matches(const Regraft& move, int branch, int& gained, int& lost) {
    for (auto [site, from, to] : history.changes[branch]) {
      const bool before = excludes(move, site, from), after = excludes(move, site, to);
      gained += before > after, lost += before < after;
    }
  }

  // The log of the likelihood ratio of the two places.
  double compare(const Regraft& move) {
    gather(move);
    prepare(move, 0);
    if (!move.is_proposed()) return 0;
    prepare(move, 1);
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
      if (place.is_root) {
        history.root_states[site] = at_joint;
      } else {
        note(move.joint, site, above, at_joint);
      }
      note(below, site, at_joint, at_below), note(move.node, site, at_joint, at_node);
    };
    for (int branch : {move.node, move.joint, below}) {
      if (branch != tree_.root) changes[branch].clear();
    }
    bool has_summed = false;
    for (const Site& own : sites_) {
      const auto [above, at_below] = own.ends[chosen];
      const int c = history.class_of[own.site];
      weigh(place, c, above, at_below, own.at_node, own.allowed);
      const int at_joint = random_.choose(weights_.data(), states_);
      int at_node = own.at_node;
      if (own.allowed) {
        weights_.assign(own.allowed, own.allowed + states_);
        place.to_node[c].multiply<true>(at_joint, weights_.data());
        at_node = random_.choose(weights_.data(), states_);
        recount(move.node, own.site, own.at_node, at_node);
        has_summed = true;
      }
      join(own.site, above, at_joint, at_below, at_node);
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
    if (has_summed) redraw_subtree();
  }

 private:
  using ByClass = std::vector<Transition>;

  // A site that changes somewhere between the subtree and the two places.
  struct Site {
    int site, at_node;
    int ends[2][2];                   // of the branch of each place: the upper state, and the lower
    const double* allowed = nullptr;  // the states of the subtree, if they are summed out too
  };

  struct Place {
    bool is_root = false;
    ByClass to_joint, to_below, to_node, unsplit;
    // For each kind of site on which the joint's three neighbours agree: the sum over the joint's
    // states, and the chance that it differs from them.
    Vector unchanged, leaving;
  };

  int* counts(int node) { return &counts_[node * history.kinds]; }
  int kind(int site, int state) const { return history.class_of[site] * states_ + state; }

  void recount(int node, int site, int from, int to) {
    --counts(node)[kind(site, from)], ++counts(node)[kind(site, to)];
  }

  void count_from_parent(int node) {
    std::copy_n(counts(tree_.parents[node]), history.kinds, counts(node));
    for (auto [site, from, to] : history.changes[node]) recount(node, site, from, to);
  }

  void start(const Regraft& move) {
    for (const Site& own : sites_) slots_[own.site] = -1;
    sites_.clear(), subtree_.assign(1, move.node), opened_ = 0;
  }

  // Whether no tip of the subtree has data at this site. The first tip usually settles it.
  bool is_blank(int site) {
    for (size_t k = 0; k < subtree_.size(); ++k) {
      const int node = subtree_[k];
      if (node < tree_.tips && !history.is_missing(node, site)) return false;
      if (node < tree_.tips || k < opened_) continue;
      subtree_.insert(subtree_.end(), tree_.children[node].begin(), tree_.children[node].end());
      opened_ = k + 1;
    }
    return true;
  }

  // Lets the sites that were summed out evolve anew below the subtree's top. A blank site has made
  // `is_blank` list the whole subtree.
  void redraw_subtree() {
    auto is_summed = [&](auto& x) { return slots_[x.site] >= 0 && sites_[slots_[x.site]].allowed; };
    for (size_t k = 1; k < subtree_.size(); ++k) {
      const int node = subtree_[k], parent = tree_.parents[node];
      auto& changes = history.changes[node];
      changes.erase(std::remove_if(changes.begin(), changes.end(), is_summed), changes.end());
      set(in_subtree_, node, heights_[node], heights_[parent]);
      for (const Site& own : sites_) {
        if (!own.allowed) continue;
        const int from = history.state_at(parent, own.site);
        weights_ = any_state_;
        in_subtree_[history.class_of[own.site]].multiply<true>(from, weights_.data());
        if (const int to = random_.choose(weights_.data(), states_); to != from)
          changes.push_back({own.site, from, to});
      }
      count_from_parent(node);
    }
  }

  // A site's entry in `sites_`. A new one has this state everywhere.
  Site& entry(int site, int state) {
    if (slots_[site] < 0) {
      slots_[site] = sites_.size();
      sites_.push_back({site, state, {{state, state}, {state, state}}});
    }
    return sites_[slots_[site]];
  }

  bool excludes(const Regraft& move, int site, int state) {
    if (move.node < tree_.tips) return history.allowed(move.node, site)[state] == 0;
    const int own = slots_[site] < 0 ? history.root_states[site] : sites_[slots_[site]].at_node;
    return state != own && !is_blank(site);
  }

  // Follows the changes down from the common ancestor. A site's first one tells its state there.
  void gather(const Regraft& move) {
    start(move);
    for (int place : {0, 1}) {
      for (int branch : move.descents[place]) {
        for (auto [site, from, to] : history.changes[branch]) {
          Site& own = entry(site, from);
          own.ends[place][0] = own.ends[place][1] = to;
          if (place == 0) own.at_node = to;
        }
      }
      for (auto [site, from, to] : history.changes[move.below[place]])
        entry(site, from).ends[place][1] = to;
    }
    // At these sites the subtree is not held back by states that were only drawn for it. They do
    // not depend on those states, nor on the direction of the move.
    for (Site& own : sites_) {
      if (move.joint == tree_.root) break;
      if (move.node < tree_.tips) {
        const double* allowed = history.allowed(move.node, own.site);
        if (std::count(allowed, allowed + states_, 0.0) < states_ - 1) own.allowed = allowed;
      } else if (is_blank(own.site)) {
        own.allowed = any_state_.data();
      }
    }
    for (auto [site, from, to] : history.changes[move.node]) entry(site, from).at_node = to;
  }

  void set(ByClass& transitions, int branch, double low, double high) {
    const int epochs = history.epochs;
    auto length = [&](int epoch) {
      const double bottom = epoch ? std::max(low, edges_[epoch - 1]) : low;
      const double top = epoch + 1 < epochs ? std::min(high, edges_[epoch]) : high;
      return speeds_[branch] * std::max(top - bottom, 0.0);
    };
    for (int c = 0; c < history.classes; ++c)
      transitions[c].set(&history.processes[c * epochs], epochs, length);
  }

  // Sets the weight of each state of the joint, and returns their sum.
  double weigh(const Place& place, int c, int above, int below, int at_node,
               const double* allowed) {
    double* weights = weights_.data();
    const double *down = place.is_root || allowed ? nullptr : place.to_joint[c].matrix(),
                 *left = place.to_below[c].matrix(), *right = place.to_node[c].matrix();
    if (down && left && right) {  // the usual case, without the loops over any number of states
      for (int k = 0; k < kDense; ++k)
        weights[k] =
            down[above * kDense + k] * left[k * kDense + below] * right[k * kDense + at_node];
      return std::accumulate(weights, weights + kDense, 0.0);
    }
    if (place.is_root) {
      std::copy_n(history.root + c * states_, states_, weights);
    } else {
      std::fill_n(weights, states_, 1.0);
      place.to_joint[c].multiply<true>(above, weights);
    }
    place.to_below[c].multiply<false>(below, weights);
    allowed ? place.to_node[c].multiply<false>(allowed, weights)
            : place.to_node[c].multiply<false>(at_node, weights);
    return std::accumulate(weights, weights + states_, 0.0);
  }

  void prepare(const Regraft& move, int index) {
    Place& place = places_[index];
    const int below = move.below[index];
    const double height = move.height[index];
    place.is_root = move.joint == tree_.root;
    if (!place.is_root) set(place.to_joint, move.joint, height, heights_[tree_.parents[below]]);
    set(place.to_below, below, heights_[below], height);
    set(place.to_node, move.node, heights_[move.node], height);
    for (int c = 0, k = 0; c < history.classes; ++c) {
      for (int state = 0; state < states_; ++state, ++k) {
        place.leaving[k] = 0;
        if (!counts(move.node)[k]) continue;
        place.unchanged[k] = weigh(place, c, state, state, state, nullptr);
        place.leaving[k] = 1 - weights_[state] / place.unchanged[k];
      }
    }
  }

  // The log of the factor by which the subtree at this place multiplies the likelihood.
  double log_factor(const Regraft& move, int index) {
    Place& place = places_[index];
    const int branch = move.below[index];
    set(place.unsplit, branch, heights_[branch], heights_[tree_.parents[branch]]);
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
  std::vector<int> subtree_;  // its nodes from the top, as far as `is_blank` has needed them
  size_t opened_ = 0;         // those whose children have been added
  Vector weights_, any_state_;
  ByClass in_subtree_;
  Place places_[2];
};

}  // namespace phylojax::histories
