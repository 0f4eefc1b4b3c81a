// The state of every site at every node, kept as the root's states and the changes on each branch.
// Given those, the likelihood is a product over the branches, and costs no more than its changes.
// The classes of the sites are summed out. ../../_likelihood/histories.py tells how it is used.
#pragma once

#include <memory>
#include <random>

#include "problem.h"
#include "uniformisation.h"

namespace phylojax::histories {

class Random {
 public:
  explicit Random(uint64_t seed) : bits_(seed) {}
  double uniform() { return ((bits_() >> 11) + 0.5) * 0x1p-53; }
  int below(int count) { return (bits_() >> 32) * count >> 32; }

  int choose(const double* weights, int count) {
    double left = uniform() * std::accumulate(weights, weights + count, 0.0);
    int chosen = 0;
    for (int k = 0; k < count && left > 0; left -= weights[k++])
      chosen = weights[k] > 0 ? k : chosen;
    return chosen;
  }

  // Visits each of `count` items with this chance, at the cost of only those that are visited.
  template <class Visit>
  void thin(int count, double chance, Visit visit) {
    double lot = uniform();
    if (!(lot >= 1 - count * chance)) return;
    const double scale = 1 / std::log1p(-std::min(chance, 1.0));
    for (double at = std::log(lot) * scale; at < count; at += std::log(uniform()) * scale) {
      visit(int(at));
      at = std::floor(at) + 1;
    }
  }

 private:
  std::mt19937_64 bits_;
};

// A rooted binary tree, whose root is the last node.
struct Topology {
  const int tips, root;
  std::vector<int32_t> parents, downward;  // the order is that of the tree as it was given
  std::vector<std::array<int32_t, 2>> children;

  Topology(const int32_t* given, int branches)
      : tips(branches / 2 + 1),
        root(branches),
        parents(given, given + branches),
        downward{root},
        children(branches + 1, {-1, -1}) {
    for (int node = 0; node < root; ++node) {
      const int parent = parents[node];
      require(parent >= tips && parent <= root && children[parent][1] < 0,
              "this is no binary tree");
      children[parent][children[parent][0] >= 0] = node;
    }
    downward.reserve(root + 1);
    for (size_t k = 0; k < downward.size(); ++k) {
      for (int child : children[downward[k]]) {
        if (child >= 0) downward.push_back(child);
      }
    }
    require(branches % 2 == 0 && int(downward.size()) == root + 1, "this is no binary tree");
  }

  int sibling(int node) const {
    return children[parents[node]][0] + children[parents[node]][1] - node;
  }
};

struct Change {
  int32_t site, from, to;
};

// A row of the table in which changes are kept between calls. The unused rows have branch -1.
struct Listed {
  int32_t branch;
  Change change;
};

// The arrays of one partition.
struct Characters {
  int sites, patterns, symbols, states, classes, epochs, room;
  const uint8_t* shown;    // [tip, pattern]
  const int32_t* columns;  // the pattern of each site
  const double* table;     // [symbol, state]
  const uint8_t* at_root;  // [site]
  const Listed* listed;    // [room]
  const double* rates;     // [class, epoch, state, state]
  const double* root;      // [class, state]
  const double* lengths;   // [epoch, branch]
};

class History : public Characters {
 public:
  const Topology& tree;
  const int kinds;  // of sites: a class and a state
  std::vector<uint8_t> root_states;
  std::vector<std::vector<Change>> changes;
  std::vector<Process> processes;
  std::vector<int> class_of;  // each site's, after `draw_classes`

  History(const Characters& given, const Topology& tree)
      : Characters(given),
        tree(tree),
        kinds(classes * states),
        root_states(at_root, at_root + sites),
        changes(tree.root),
        transitions_(new Transition[classes * tree.root]) {
    require(*std::max_element(at_root, at_root + sites) < states, "a state is out of range");
    for (const Listed* row = listed; row < listed + room && row->branch >= 0; ++row) {
      const auto [site, from, to] = row->change;
      require(row->branch < tree.root && std::min({site, from, to}) >= 0 && site < sites &&
                  std::max(from, to) < states,
              "a change is out of range");
      changes[row->branch].push_back(row->change);
    }
    processes.reserve(classes * epochs);
    for (int k = 0; k < classes * epochs; ++k)
      processes.emplace_back(rates + k * states * states, states);
    for (int k = 0; k < classes * tree.root; ++k) {
      auto length = [&](int epoch) { return lengths[epoch * tree.root + k % tree.root]; };
      transitions_[k].set(&processes[k / tree.root * epochs], epochs, length);
    }
  }

  bool fits() const {
    int count = 0;
    for (const auto& own : changes) count += own.size();
    return count <= room;
  }

  void write(uint8_t* states_out, Listed* out) const {
    std::copy(root_states.begin(), root_states.end(), states_out);
    std::fill_n(out, room, Listed{-1, {}});
    for (int branch = 0; branch < tree.root; ++branch) {
      for (const Change& change : changes[branch]) *out++ = {branch, change};
    }
  }

  // On the tree as it was given.
  const Transition& transition(int of_class, int branch) const {
    return transitions_[of_class * tree.root + branch];
  }

  // The weight that a tip's data give to each state.
  const double* allowed(int tip, int site) const {
    require(columns[site] >= 0 && columns[site] < patterns, "a pattern is out of range");
    const int symbol = shown[int64_t(tip) * patterns + columns[site]];
    require(symbol < symbols, "a symbol is out of range");
    return table + symbol * states;
  }

  bool is_missing(int tip, int site) const {
    const double* weights = allowed(tip, site);
    return std::equal(weights + 1, weights + states, weights);
  }

  int state_at(int node, int site) const {
    for (; node != tree.root; node = tree.parents[node]) {
      for (const Change& change : changes[node]) {
        if (change.site == site) return change.to;
      }
    }
    return root_states[site];
  }

  // The log-probability of the states, and its gradient. That is the expectation, over the classes
  // of the sites, of the gradient with known classes.
  double score(double* by_rates, double* by_root, double* by_lengths) {
    const bool is_mixture = classes > 1;
    double total = weigh_classes();
    Vector counts((tree.root + 1) * kinds);  // the expected sites of each kind at each node
    double* at_root = &counts[tree.root * kinds];
    for (size_t row = 0; row < row_sites_.size(); ++row) {
      for (int c = 0; c < classes; ++c)
        at_root[c * states + row_states_[row]] += row_sites_[row] * shares(row)[c];
    }
    for (int k = 0; k < kinds; ++k) {
      by_root[k] = at_root[k] > 0 ? at_root[k] / root[k] : 0;
      if (!is_mixture && at_root[k] > 0) total += at_root[k] * std::log(root[k]);
    }
    std::fill_n(by_lengths, epochs * tree.root, 0.0);
    for (int c = 0; c < classes; ++c) {
      for (int k = 1; k <= tree.root; ++k) {
        const int branch = tree.downward[k];
        const Transition& own = transition(c, branch);
        auto add = [&](int from, int to, double weight) {
          if (!(weight > 1e-11)) return;
          const double chance = own.at(from, to);
          if (!is_mixture) total += weight * quick_log(chance);
          own.differentiate(from, to, weight / chance, by_lengths + branch, tree.root);
        };
        double* below = &counts[branch * kinds + c * states];
        const double* above = &counts[tree.parents[branch] * kinds + c * states];
        for (auto [site, from, to] : changes[branch]) below[from] -= shares(row_of_[site])[c];
        for (int state = 0; state < states; ++state)
          add(state, state, below[state] += above[state]);
        for (auto [site, from, to] : changes[branch]) {
          add(from, to, shares(row_of_[site])[c]);
          below[to] += shares(row_of_[site])[c];
        }
      }
    }
    for (Process& process : processes) process.gradient(by_rates), by_rates += process.size;
    return total;
  }

  void draw_classes(Random& random) {
    class_of.assign(sites, 0);
    if (classes == 1) return;
    weigh_classes();
    for (int site = 0; site < sites; ++site)
      class_of[site] =
          random.choose(shares(row_of_[site] ? row_of_[site] : root_states[site]), classes);
  }

 private:
  double* shares(int row) { return &shares_[row * classes]; }

  // Finds the probability of each class for each row, and in a mixture the log-probability. The
  // first rows stand for the sites that keep each state throughout; any other site has its own.
  double weigh_classes() {
    row_of_.assign(sites, 0), row_sites_.assign(states, 0), row_states_.resize(states);
    std::iota(row_states_.begin(), row_states_.end(), 0);
    for (uint8_t state : root_states) ++row_sites_[state];
    for (const auto& own : changes) {
      for (const Change& change : own) {
        if (row_of_[change.site]) continue;
        row_of_[change.site] = row_sites_.size();
        row_sites_.push_back(1), row_states_.push_back(root_states[change.site]);
        --row_sites_[root_states[change.site]];
      }
    }
    shares_.assign(row_sites_.size() * classes, classes == 1);
    if (classes == 1) return 0;
    for (int c = 0; c < classes; ++c) add_logs(c);
    double total = 0;
    for (size_t row = 0; row < row_sites_.size(); ++row) {
      double *own = shares(row), sum = 0;
      const double top = std::max(*std::max_element(own, own + classes), -1e300);
      for (int c = 0; c < classes; ++c) sum += own[c] = std::exp(own[c] - top);
      if (!row_sites_[row]) continue;
      for (int c = 0; c < classes; ++c) own[c] /= sum;
      total += row_sites_[row] * (top + std::log(sum));
    }
    return total;
  }

  // The log-probability of each row in one class. A change trades that of keeping its old state
  // on all the branches below for that of keeping its new one.
  void add_logs(int c) {
    Vector kept((tree.root + 1) * states);  // below each node, and then with its own branch
    for (int k = tree.root; k > 0; --k) {
      const int branch = tree.downward[k];
      double *own = &kept[branch * states], *above = &kept[tree.parents[branch] * states];
      const Transition& on_branch = transition(c, branch);
      for (auto [site, from, to] : changes[branch])
        shares(row_of_[site])[c] += std::log(on_branch.at(from, to)) + own[to];
      for (int state = 0; state < states; ++state)
        above[state] += own[state] += quick_log(on_branch.at(state, state));
      for (auto [site, from, to] : changes[branch]) shares(row_of_[site])[c] -= own[from];
    }
    for (size_t row = 0; row < row_sites_.size(); ++row) {
      const int state = row_states_[row];
      shares(row)[c] += std::log(root[c * states + state]) + kept[tree.root * states + state];
    }
  }

  std::unique_ptr<Transition[]> transitions_;
  std::vector<int> row_of_, row_sites_, row_states_;
  Vector shares_;  // [row, class]
};

}  // namespace phylojax::histories
