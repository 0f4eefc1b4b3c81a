// Gibbs updates of a history on a fixed tree.
#pragma once

#include "history.h"

namespace phylojax::histories {

// Draws anew the states at which a tip has no data, given those of its parent.
inline void redraw_missing(History& history, Random& random) {
  const int states = history.states;
  std::vector<Transition> transitions(history.classes);
  Vector weights(states);
  history.draw_classes(random);
  for (int tip = 0; tip < history.tree.tips; ++tip) {
    auto is_missing = [&](int site) {
      const double* allowed = history.allowed(tip, site);
      return std::count(allowed, allowed + states, allowed[0]) == states;
    };
    auto& own = history.changes[tip];
    own.erase(std::remove_if(own.begin(), own.end(), [&](auto& x) { return is_missing(x.site); }),
              own.end());
    double most = 0;  // chance of a change
    for (int c = 0; c < history.classes; ++c) {
      history.set(transitions[c], c, tip, true);
      for (int k = 0; k < states; ++k) most = std::max(most, 1 - transitions[c].at(k, k));
    }
    random.thin(history.sites, most, [&](int site) {
      if (!is_missing(site)) return;
      const int from = history.state_at(history.tree.parents[tip], site);
      weights.assign(states, 1.0);
      transitions[history.class_of[site]].multiply<true>(from, weights.data());
      weights[from] = std::max(most - (1 - weights[from]), 0.0);
      if (const int to = random.choose(weights.data(), states); to != from)
        own.push_back({site, from, to});
    });
  }
}

// Draws anew the states of some sites at all nodes at once, by pruning. That passes between equally
// parsimonious histories, where an update of one node at a time would have to add a change.
inline void redraw_sites(History& history, const int32_t* chosen, int count, Random& random) {
  const Topology& tree = history.tree;
  const int states = history.states, classes = history.classes, nodes = tree.root + 1;
  std::vector<bool> is_due(history.sites);
  for (int k = 0; k < count; ++k) {
    require(chosen[k] >= 0 && chosen[k] < history.sites, "a site is out of range");
    is_due[chosen[k]] = true;
  }
  std::vector<Transition> transitions(classes * nodes);
  for (int branch = 0; branch < tree.root; ++branch) {
    auto& own = history.changes[branch];
    own.erase(std::remove_if(own.begin(), own.end(), [&](auto& x) { return is_due[x.site]; }),
              own.end());
    for (int c = 0; c < classes; ++c) history.set(transitions[c * nodes + branch], c, branch, true);
  }
  Vector partials(classes * nodes * states), logs(classes);
  std::vector<int> drawn(nodes);
  auto partial = [&](int c, int node) { return &partials[(c * nodes + node) * states]; };
  auto prune = [&](int c, int site) {
    double log = 0;
    std::fill(partial(c, tree.tips), partial(c, tree.root), 1.0);
    std::copy_n(history.root + c * states, states, partial(c, tree.root));
    for (int k = tree.root; k > 0; --k) {
      const int node = tree.downward[k];
      double *own = partial(c, node), *above = partial(c, tree.parents[node]);
      if (node < tree.tips) std::copy_n(history.allowed(node, site), states, own);
      if (const double top = *std::max_element(own, own + states); top > 0 && top < 1e-50) {
        for (int state = 0; state < states; ++state) own[state] /= top;
        log += std::log(top);
      }
      transitions[c * nodes + node].multiply<false>(own, above);
    }
    return log + std::log(std::accumulate(partial(c, tree.root), partial(c, tree.root) + states, 0.0));
  };
  for (int site = 0; site < history.sites; ++site) {
    if (!is_due[site]) continue;
    for (int c = 0; c < classes; ++c) logs[c] = prune(c, site);
    const double top = *std::max_element(logs.begin(), logs.end());
    for (double& log : logs) log = std::exp(log - top);
    const int c = random.choose(logs.data(), classes);
    history.root_states[site] = drawn[tree.root] = random.choose(partial(c, tree.root), states);
    for (int k = 1; k < nodes; ++k) {
      const int node = tree.downward[k], from = drawn[tree.parents[node]];
      transitions[c * nodes + node].multiply<true>(from, partial(c, node));
      drawn[node] = random.choose(partial(c, node), states);
      if (drawn[node] != from) history.changes[node].push_back({site, from, drawn[node]});
    }
  }
}

}  // namespace phylojax::histories
