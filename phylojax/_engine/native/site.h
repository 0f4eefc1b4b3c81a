// Prunes one site under rate matrices of its own. A transition matrix would be used only once, so
// none is formed: a `Chain` applies the exponential to each vector instead.
#pragma once

#include <numeric>

#include "mixture.h"
#include "site_eigen.h"
#include "site_series.h"

namespace phylojax {

template <template <int64_t> class Chain, int64_t kStates>
class SiteSweep {
  using Rows = SiteRows<kStates>;

 public:
  // The task's plan is a tree from its own root, with symbols, sets of states and one label.
  explicit SiteSweep(const Task& task) : task_(task) {}

  // It gives up, and has then changed nothing, if a chain is not sound, if a branch is very long,
  // or if something underflows.
  bool run() {
    take_underflow_flag();
    if (!start_chains()) return false;
    read_symbols();
    each_group([&](Group group) { up(group); });
    auto is_sound = [](const auto& chain) { return chain.is_sound(); };
    if (take_underflow_flag() || !std::all_of(chains_.begin(), chains_.end(), is_sound))
      return false;
    mixture_.log_likelihoods(task_.parameters.invariant, task_.log_likelihoods + block_.first);
    if (!task_.gradient) return true;
    mixture_.reverse(task_.weights + block_.first, task_.gradient->invariant);
    each_group([&](Group group) { down(group); });
    for (int64_t k = 0; task_.gradient->rates && k < n_.components; ++k)
      chains_[k].finish(task_.gradient->rates + k * n_.states * n_.states);
    return true;
  }

 private:
  static constexpr double kMostJumps = 100;

  // Some classes of one component.
  struct Group {
    Chain<kStates>& chain;
    int64_t first, end;
    Passage* passages;  // [node]
  };
  // That of a node in a class. Its row was multiplied by `factor` before its branch.
  struct Scale {
    double factor;
    int64_t exponent;
  };

  bool start_chains() {
    const double* times = task_.parameters.times;
    const int64_t count = n_.branches * n_.classes;
    if (!std::all_of(times, times + count, [](double time) { return time >= 0; })) return false;
    const double longest = greatest(times, count);
    for (int64_t k = 0; k < n_.components; ++k) {
      const auto& chain =
          chains_.emplace_back(task_, task_.parameters.rates + k * n_.states * n_.states, scratch_);
      if (!chain.is_sound() || !(longest * chain.speed() <= kMostJumps)) return false;
    }
    return true;
  }

  // A node whose tips allow all states needs no work.
  void read_symbols() {
    for (int64_t tip = 0; tip < n_.tips; ++tip) {
      const int64_t place = tip * n_.patterns + block_.first;
      const int32_t symbol =
          plan_.short_symbols ? plan_.short_symbols[place] : plan_.long_symbols[place];
      require(symbol < n_.symbols, "a symbol is out of range");
      const double* allowed = plan_.table + symbol * n_.states;
      const bool allows_all =
          std::all_of(allowed, allowed + n_.states, [](double x) { return x == 1; });
      symbols_[tip] = allows_all || plan_.branches[tip] < 0 ? kUnknown : symbol;
    }
    for (int64_t node = n_.tips; node < n_.nodes(); ++node) {
      const auto [left, right] = plan_.children[node - n_.tips];
      symbols_[node] =
          symbols_[left] == kUnknown && symbols_[right] == kUnknown ? kUnknown : kInner;
    }
  }

  template <class F>
  void each_group(F visit) {
    const int64_t share = n_.classes / n_.components;
    for (int64_t first = 0, end; first < n_.classes; first = end) {
      end = first + std::min<int64_t>(Chain<kStates>::kTogether, share - first % share);
      visit(Group{chains_[first / share], first, end, passages_ + first * n_.nodes()});
    }
  }

  double* row(int64_t node, int64_t c) const {
    return values_ + (node * n_.classes + c) * rows_.width;
  }
  Scale& scale(int64_t node, int64_t c) const { return scales_[node * n_.classes + c]; }

  void up(Group group) {
    for (int32_t node : order_) {
      const int64_t branch = plan_.branches[node];
      for (int64_t c = group.first; c < group.end; ++c) {
        scale(node, c) = {1, 0};
        if (symbols_[node] == kInner) join(node, c);
        for (int64_t s = 0; symbols_[node] == kUnknown && s < rows_.width; ++s)
          row(node, c)[s] = s < n_.states;
      }
      if (branch < 0 || symbols_[node] == kUnknown) continue;
      group.passages[node] = {symbols_[node], static_cast<int>(group.end - group.first),
                              task_.parameters.times + branch * n_.classes + group.first};
      group.chain.up(group.passages[node], row(node, group.first));
    }
    for (int64_t c = group.first; c < group.end; ++c) {
      const double* prior = task_.parameters.root + c * n_.states;
      *mixture_.terms(c) = std::inner_product(prior, prior + n_.states, row(n_.root(), c), 0.0);
      *mixture_.exponents(c) = scale(n_.root(), c).exponent;
      mixture_.describe(c, true, 1);
    }
  }

  PHYLOJAX_INLINE void join(int64_t node, int64_t c) const {
    const auto [left, right] = plan_.children[node - n_.tips];
    double *a = row(left, c), *b = row(right, c), *out = row(node, c);
    Vector most{};
    rows_.each_vector([&](int64_t k) {
      most = larger(most, Rows::at(out, k) = Rows::at(a, k) * Rows::at(b, k));
    });
    scale(node, c).exponent = scale(left, c).exponent + scale(right, c).exponent;
    const double size = greatest_of_lanes(most);
    if (size > 0x1p-64) return;
    const Rescaling<double> rescaling(size);
    rows_.set(out, scale(node, c).factor = rescaling.factor, out);
    scale(node, c).exponent += rescaling.exponent;
  }

  // Each node's row gives way to its adjoint, once its parent has used it.
  void down(Group group) {
    for (int64_t c = group.first; c < group.end; ++c) {
      const double slope = *mixture_.slopes(c), *prior = task_.parameters.root + c * n_.states;
      double *top = row(n_.root(), c), *by_prior = task_.gradient->root + c * n_.states;
      for (int64_t s = 0; s < n_.states; ++s)
        by_prior[s] += slope * std::exchange(top[s], slope * prior[s]);
    }
    for (int64_t k = n_.root(); k >= 0; --k) {
      const int64_t node = order_[k], branch = plan_.branches[node];
      if (branch >= 0 && symbols_[node] != kUnknown) {
        group.chain.down(group.passages[node], row(node, group.first),
                         task_.gradient->times + branch * n_.classes + group.first);
      }
      for (int64_t c = group.first; symbols_[node] == kInner && c < group.end; ++c) {
        const auto [left, right] = plan_.children[node - n_.tips];
        double *a = row(left, c), *b = row(right, c), *given = row(node, c);
        const double factor = scale(node, c).factor;
        rows_.each_vector([&](int64_t k) {
          const Vector own = factor * Rows::at(given, k), to_left = own * Rows::at(b, k);
          Rows::at(b, k) = own * Rows::at(a, k), Rows::at(a, k) = to_left;
        });
      }
    }
  }

  const Task& task_;
  const Sizes& n_ = task_.n;
  const Plan& plan_ = task_.plan;
  const Block block_ = plan_.blocks[task_.block];
  const std::vector<int32_t>& order_ = task_.order.nodes;
  const Rows rows_{n_.states};
  const int64_t cells_ = n_.nodes() * n_.classes;
  Scratch scratch_;
  Mixture mixture_{n_, plan_, block_, n_.classes, false, scratch_};
  std::vector<Chain<kStates>> chains_;                            // [component]
  double* values_ = scratch_.take<double>(cells_ * rows_.width);  // at the upper end of each branch
  Scale* scales_ = scratch_.take<Scale>(cells_);
  Passage* passages_ = scratch_.take<Passage>(cells_);
  int32_t* symbols_ = scratch_.take<int32_t>(n_.nodes());
};

// Prunes the task's block if it is such a site, and tells whether it did.
inline bool prune_site(const Task& task) {
  const Sizes& n = task.n;
  const Block block = task.plan.blocks[task.block];
  if (task.plan.spans || block.count > 1 || n.states <= 4 || n.labels != 1 ||
      task.has_tip_vectors() || task.direction || task.vectors) {
    return false;
  }
  require(uint32_t(task.plan.constant[block.first]) < n.symbols,
          "a constant symbol is out of range");
  if (padded<double>(n.states) != padded<double>(20))
    return SiteSweep<SiteSeries, kAnyStates>(task).run();
  constexpr int64_t kWorthAnEigensystem = 100;  // vectors of a component
  if (n.nodes() * n.classes / n.components > kWorthAnEigensystem &&
      SiteSweep<SiteEigensystem, 20>(task).run())
    return true;
  return SiteSweep<SiteSeries, 20>(task).run();
}

}  // namespace phylojax
