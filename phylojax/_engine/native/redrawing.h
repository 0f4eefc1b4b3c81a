// Gibbs updates of a history on a fixed tree.
#pragma once

#include "history.h"

namespace phylojax::histories {

// Draws anew the states at which a tip has no data, given those of its parent.
inline void redraw_missing(History& history, Random& random) {
  const int states = history.states;
  Vector weights(states);
  history.draw_classes(random);
  for (int tip = 0; tip < history.tree.tips; ++tip) {
    auto is_missing = [&](int site) { return history.is_missing(tip, site); };
    auto& own = history.changes[tip];
    own.erase(std::remove_if(own.begin(), own.end(), [&](auto& x) { return is_missing(x.site); }),
              own.end());
    double most = 0;  // chance of a change
    for (int c = 0; c < history.classes; ++c) {
      for (int k = 0; k < states; ++k)
        most = std::max(most, 1 - history.transition(c, tip).at(k, k));
    }
    random.thin(history.sites, most, [&](int site) {
      if (!is_missing(site)) return;
      const int from = history.state_at(history.tree.parents[tip], site);
      weights.assign(states, 1.0);
      history.transition(history.class_of[site], tip).multiply<true>(from, weights.data());
      weights[from] = std::max(most - (1 - weights[from]), 0.0);
      if (const int to = random.choose(weights.data(), states); to != from)
        own.push_back({site, from, to});
    });
  }
}

// Draws the states of one site at all nodes at once, by pruning.
class ColumnSampler {
 public:
  ColumnSampler(History& history, Random& random)
      : history_(history),
        tree_(history.tree),
        random_(random),
        states_(history.states),
        nodes_(tree_.root + 1),
        partials_(history.kinds * nodes_),
        chances_(history.classes),
        column_(tree_.tips),
        drawn_(nodes_) {}

  // Appends the changes, and returns the root's state.
  int draw(int site, std::vector<Listed>& changes) {
    // A column is far apart in memory. In a loop of their own, its reads overlap.
    for (int tip = 0; tip < tree_.tips; ++tip) column_[tip] = history_.allowed(tip, site);
    for (int c = 0; c < history_.classes; ++c) chances_[c] = prune(c);
    const double top = *std::max_element(chances_.begin(), chances_.end());
    for (double& chance : chances_) chance = std::exp(chance - top);
    const int c = random_.choose(chances_.data(), history_.classes);
    drawn_[tree_.root] = random_.choose(partial(c, tree_.root), states_);
    for (int k = 1; k < nodes_; ++k) {
      const int node = tree_.downward[k], from = drawn_[tree_.parents[node]];
      history_.transition(c, node).multiply<true>(from, partial(c, node));
      drawn_[node] = random_.choose(partial(c, node), states_);
      if (drawn_[node] != from) changes.push_back({node, {site, from, drawn_[node]}});
    }
    return drawn_[tree_.root];
  }

 private:
  double* partial(int c, int node) { return &partials_[(c * nodes_ + node) * states_]; }

  // The log-likelihood of the column, with this class.
  double prune(int c) {
    double log = 0, *at_root = partial(c, tree_.root);
    std::fill(partial(c, tree_.tips), at_root, 1.0);
    std::copy_n(history_.root + c * states_, states_, at_root);
    for (int k = tree_.root; k > 0; --k) {
      const int node = tree_.downward[k];
      double* own = partial(c, node);
      if (node < tree_.tips) std::copy_n(column_[node], states_, own);
      if (const double top = *std::max_element(own, own + states_); top > 0 && top < 1e-50) {
        for (int state = 0; state < states_; ++state) own[state] /= top;
        log += std::log(top);
      }
      history_.transition(c, node).multiply<false>(own, partial(c, tree_.parents[node]));
    }
    return log + std::log(std::accumulate(at_root, at_root + states_, 0.0));
  }

  History& history_;
  const Topology& tree_;
  Random& random_;
  const int states_, nodes_;
  Vector partials_, chances_;
  std::vector<const double*> column_;
  std::vector<int> drawn_;
};

// Draws anew the chosen sites, and about `most` of those that change more than once. These may have
// equally parsimonious histories, between which no single node can pass without one more change.
// Their choice is fair only while they stay such sites, so a draw with fewer changes is refused.
inline void redraw_sites(History& history, const int32_t* chosen, int count, int most,
                         Random& random) {
  std::vector<int> changes(history.sites);
  std::vector<bool> is_chosen(history.sites), is_redrawn(history.sites);
  for (int k = 0; k < count; ++k) {
    require(chosen[k] >= 0 && chosen[k] < history.sites, "a site is out of range");
    is_chosen[chosen[k]] = true;
  }
  int repeated = 0;
  for (const auto& own : history.changes) {
    for (const Change& change : own)
      repeated += !is_chosen[change.site] && ++changes[change.site] == 2;
  }
  ColumnSampler sampler(history, random);
  std::vector<Listed> fresh;
  for (int site = 0; site < history.sites; ++site) {
    if (!is_chosen[site] && (changes[site] < 2 || random.below(repeated) >= most)) continue;
    const size_t first = fresh.size();
    const int at_root = sampler.draw(site, fresh);
    if ((is_redrawn[site] = is_chosen[site] || fresh.size() >= first + 2)) {
      history.root_states[site] = at_root;
    } else {
      fresh.resize(first);
    }
  }
  for (auto& own : history.changes)
    own.erase(std::remove_if(own.begin(), own.end(), [&](auto& x) { return is_redrawn[x.site]; }),
              own.end());
  for (const Listed& row : fresh) history.changes[row.branch].push_back(row.change);
}

}  // namespace phylojax::histories
