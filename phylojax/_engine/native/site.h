// Prunes one site under rate matrices of its own. A transition matrix would be used only once, so
// the series of exponential.h is applied to each vector instead: P x = sum of w(m) R^m x.
#pragma once

#include <numeric>

#include "exponential.h"
#include "mixture.h"
#include "task.h"

namespace phylojax {

template <int64_t kStates>
class SiteSweep : Width<double, kStates> {
  using Width<double, kStates>::width;

 public:
  // The task's plan is a tree from its own root, with symbols, sets of states and one label.
  SiteSweep(const Task& task, Scratch& scratch)
      : Width<double, kStates>(task.n.states),
        task_(task),
        scratch_(scratch),
        mixture_(n_, plan_, plan_.blocks[task.block], n_.classes, false, scratch),
        chains_(scratch.take<Chain>(n_.components)),
        nodes_(scratch.take<Node>(n_.classes * n_.nodes())),
        rows_(scratch.take<double>(n_.classes * n_.nodes() * width)),
        symbols_(scratch.take<int32_t>(n_.nodes())),
        terms_(scratch.take<double>(kTogether * kMostTerms * width)) {}

  // It gives up, and has then changed nothing, if a branch is very long or something underflows.
  bool run() {
    take_underflow_flag();
    read_symbols();
    for (int64_t k = 0; k < n_.components; ++k) {
      if (!start_chain(k)) return false;
    }
    each_group([&](int64_t first, int count) { up(first, count); });
    if (take_underflow_flag() || has_failed_) return false;
    mixture_.log_likelihoods(task_.parameters.invariant, task_.log_likelihoods + site_);
    if (!task_.gradient) return true;
    mixture_.reverse(task_.weights + site_, task_.gradient->invariant);
    each_group([&](int64_t first, int count) { down(first, count); });
    for (int64_t k = 0; task_.gradient->rates && k < n_.components; ++k) finish(k);
    return true;
  }

 private:
  static constexpr int kTogether = 2;  // classes, which then share the loads of a product
  static constexpr int kMostTerms = 256;
  static constexpr double kMostJumps = 100;
  static constexpr int32_t kInner = -1, kUnknown = -2;  // in place of a tip's symbol

  // R^m times the row of a symbol, and the gradient by that. All tips that show it share them.
  struct Powers {
    double *rows, *adjoints;
    int known, summed;
  };
  struct Chain {
    double speed, *jump, *transposed, *by_jump;  // R' and R; the gradient by R
    Powers* of_symbols;
  };
  struct Node {
    double jumps, factor, *powers;  // of its rescaled row x: [term, class of the group, state]
    int last, exponent;
  };

  template <class F>
  void each_group(F visit) {
    const int64_t share = n_.classes / n_.components;
    for (int64_t first = 0, count; first < n_.classes; first += count) {
      count = std::min<int64_t>(kTogether, share - first % share);
      chain_ = chains_ + first / share;
      visit(first, count);
    }
  }

  template <class F>
  PHYLOJAX_INLINE void each_vector(F visit) const {
    for (int64_t k = 0; k < width; k += kLanes) visit(k);
  }

  static Vector& at(const double* row, int64_t k) {
    return *reinterpret_cast<Vector*>(const_cast<double*>(row) + k);
  }

  Node& node_of(int64_t c, int64_t node) const { return nodes_[c * n_.nodes() + node]; }
  double* row(int64_t c, int64_t node) const { return rows_ + (c * n_.nodes() + node) * width; }

  Product<double, kStates> times(const double* rows, int64_t count, const double* matrix) const {
    return {*this, rows, width, 1, matrix, count, n_.states};
  }

  PHYLOJAX_INLINE Vector dot(const double* a, const double* b) const {
    Vector sum{};
    each_vector([&](int64_t k) { sum += at(a, k) * at(b, k); });
    return sum;
  }

  PHYLOJAX_INLINE void set(double* out, double weight, const double* x) const {
    each_vector([&](int64_t k) { at(out, k) = weight * at(x, k); });
  }

  // Nothing is known of the states below a node whose tips allow them all, and it needs no work.
  void read_symbols() {
    for (int64_t tip = 0; tip < n_.tips; ++tip) {
      const int64_t place = tip * n_.patterns + site_;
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

  bool start_chain(int64_t component) {
    const int64_t states = n_.states, size = states * width, share = n_.classes / n_.components;
    const double* rates = task_.parameters.rates + component * states * states;
    double *jump = scratch_.take<double>(size), *transposed = scratch_.zeros<double>(size),
           speed = 0;
    for (int64_t i = 0; i < states; ++i) {
      double* own = transposed + i * width;
      std::copy_n(rates + i * states, states, own);
      own[i] = 0;
      Vector leaving{};
      each_vector([&](int64_t k) { leaving += at(own, k); });
      own[i] = -sum_of_lanes(leaving);
      speed = larger(speed, -own[i]);
    }
    speed = speed == 0 ? 1 : speed;
    for (int64_t k = 0; k < size; k += kLanes) at(transposed, k) /= speed;
    for (int64_t i = 0; i < states; ++i) transposed[i * width + i] += 1;
    transpose(states, width, transposed, jump);
    const bool by_rates = task_.gradient && task_.gradient->rates;
    chains_[component] = {speed, jump, transposed,
                          by_rates ? scratch_.zeros<double>(size) : nullptr,
                          scratch_.zeros<Powers>(n_.symbols)};
    for (int64_t c = component * share; c < (component + 1) * share; ++c) {
      for (int64_t node = 0; node < n_.nodes(); ++node) {
        const int64_t branch = plan_.branches[node];
        const double jumps =
            branch < 0 ? 0 : speed * task_.parameters.times[branch * n_.classes + c];
        if (!(jumps >= 0 && jumps <= kMostJumps)) return false;
        node_of(c, node) = {jumps, 1, nullptr, 0, 0};
      }
    }
    return true;
  }

  const double* power_of_symbol(int32_t symbol, int m) {
    Powers& own = chain_->of_symbols[symbol];
    if (!own.rows) {
      own = {scratch_.take<double>(kMostTerms * width), scratch_.take<double>(kMostTerms * width),
             0, 0};
      std::fill_n(own.rows, width, 0.0);
      std::copy_n(plan_.table + symbol * n_.states, n_.states, own.rows);
    }
    for (; own.known < m; ++own.known) {
      double* last = own.rows + own.known * width;
      times(last, 1, chain_->jump).template into<false>(last + width);
    }
    return own.rows + m * width;
  }

  // Adds a term to a sum, and tells whether it mattered in any entry. If not, no later one does.
  PHYLOJAX_INLINE bool add_term(double weight, const double* power, double* sum) const {
    Integers<Vector> matters{};
    each_vector([&](int64_t k) {
      const Vector term = weight * at(power, k);
      matters |= term > kNegligible * (at(sum, k) += term);
    });
    return fold_lanes(matters, [](auto a, auto b) { return a | b; });
  }

  void up(int64_t first, int count) {
    for (int64_t node = 0; node < n_.nodes(); ++node) {
      if (symbols_[node] == kUnknown) {
        for (int c = 0; c < count; ++c) {
          for (int64_t s = 0; s < width; ++s) row(first + c, node)[s] = s < n_.states;
        }
      } else if (node < n_.tips) {
        for (int c = 0; c < count; ++c)
          tip(node_of(first + c, node), symbols_[node], row(first + c, node));
      } else {
        join(first, count, node);
      }
    }
    for (int64_t c = first; c < first + count; ++c) {
      const double *prior = task_.parameters.root + c * n_.states, *top = row(c, n_.root());
      *mixture_.terms(c) = std::inner_product(prior, prior + n_.states, top, 0.0);
      *mixture_.exponents(c) = node_of(c, n_.root()).exponent;
      mixture_.describe(c, true, 1);
    }
  }

  void tip(Node& own, int32_t symbol, double* out) {
    set(out, 1, power_of_symbol(symbol, 0));
    double weight = 1, total = 1;
    do {
      total += weight *= own.jumps * kInverses[++own.last];
    } while (add_term(weight, power_of_symbol(symbol, own.last), out) && has_room(own.last));
    set(out, 1 / total, out);
  }

  bool has_room(int last) { return !(has_failed_ |= last + 1 == kMostTerms); }

  void join(int64_t first, int count, int64_t node) {
    const auto [left, right] = plan_.children[node - n_.tips];
    const int64_t stride = count * width;
    double weights[kTogether], totals[kTogether];
    for (int c = 0; c < count; ++c) {
      Node& own = node_of(first + c, node);
      const double *a = row(first + c, left), *b = row(first + c, right);
      double* x = terms_ + c * width;
      Vector most{};
      each_vector([&](int64_t k) { most = larger(most, at(x, k) = at(a, k) * at(b, k)); });
      const Rescaling<double> scale(greatest_of_lanes(most));
      set(x, own.factor = scale.factor, x);
      set(row(first + c, node), weights[c] = totals[c] = 1, x);
      own.exponent =
          node_of(first + c, left).exponent + node_of(first + c, right).exponent + scale.exponent;
    }
    if (plan_.branches[node] < 0) return;
    int last = 0;
    for (bool matters = true; matters && has_room(last);) {
      double* next = terms_ + ++last * stride;
      times(next - stride, count, chain_->jump).template into<false>(next);
      matters = false;
      for (int c = 0; c < count; ++c) {
        totals[c] += weights[c] *= node_of(first + c, node).jumps * kInverses[last];
        matters |= add_term(weights[c], next + c * width, row(first + c, node));
      }
    }
    for (int c = 0; c < count; ++c) set(row(first + c, node), 1 / totals[c], row(first + c, node));
    if (!task_.gradient) return;
    Node& own = node_of(first, node);
    const int64_t kept = (chain_->by_jump ? std::max(last, 2) : 2) * stride;
    own.last = last, own.powers = scratch_.take<double>(kept);
    std::copy_n(terms_, kept, own.powers);
  }

  static void weigh(double jumps, int last, double* weights) {
    double total = weights[0] = 1;
    for (int m = 1; m <= last; ++m) total += weights[m] = weights[m - 1] * (jumps * kInverses[m]);
    total = 1 / total;
    for (int m = 0; m <= last; ++m) weights[m] *= total;
  }

  // Each node's row gives way to its adjoint, once its parent has used it.
  void down(int64_t first, int count) {
    for (int64_t c = first; c < first + count; ++c) {
      const double slope = *mixture_.slopes(c), *prior = task_.parameters.root + c * n_.states;
      double *top = row(c, n_.root()), *by_prior = task_.gradient->root + c * n_.states;
      for (int64_t s = 0; s < n_.states; ++s)
        by_prior[s] += slope * std::exchange(top[s], slope * prior[s]);
    }
    for (int64_t node = n_.root(); node >= 0; --node) {
      if (symbols_[node] == kInner) reverse_join(first, count, node);
      for (int c = 0; symbols_[node] >= 0 && c < count; ++c) reverse_tip(first + c, node);
    }
  }

  void add_slope(int64_t c, int64_t node, Vector slope) const {
    task_.gradient->times[plan_.branches[node] * n_.classes + c] +=
        chain_->speed * sum_of_lanes(slope);
  }

  void reverse_tip(int64_t c, int64_t node) {
    const Node& own = node_of(c, node);
    Powers& powers = chain_->of_symbols[symbols_[node]];
    const double* adjoint = row(c, node);
    double weights[kMostTerms];
    weigh(own.jumps, own.last, weights);
    Vector slope = -weights[0] * dot(adjoint, powers.rows);
    for (int m = 1; m <= own.last; ++m)
      slope += (weights[m - 1] - weights[m]) * dot(adjoint, powers.rows + m * width);
    add_slope(c, node, slope);
    for (int m = 1; chain_->by_jump && m <= own.last; ++m) {
      double* sum = powers.adjoints + m * width;
      if (m > powers.summed) std::fill_n(sum, width, 0.0), powers.summed = m;
      each_vector([&](int64_t k) { at(sum, k) += weights[m] * at(adjoint, k); });
    }
  }

  // The adjoint of R^m x is w(m) times that of the result, plus R' times the next one's.
  void reverse_join(int64_t first, int count, int64_t node) {
    const Node& group = node_of(first, node);
    const int64_t stride = count * width;
    const int last = group.last;
    for (int c = 0; c < count; ++c) {
      double weights[kMostTerms];
      weigh(node_of(first + c, node).jumps, last, weights);
      for (int m = 0; m <= last; ++m)
        set(terms_ + m * stride + c * width, weights[m], row(first + c, node));
    }
    reverse_powers(group.powers, terms_, count, last);
    const auto [left, right] = plan_.children[node - n_.tips];
    for (int c = 0; c < count; ++c) {
      const double* by_x = terms_ + c * width;
      if (last) {
        const double* x = group.powers + c * width;
        add_slope(first + c, node, dot(by_x, x + stride) - dot(by_x, x));
      }
      double *a = row(first + c, left), *b = row(first + c, right);
      each_vector([&](int64_t k) {
        const Vector own = node_of(first + c, node).factor * at(by_x, k), to_left = own * at(b, k);
        at(b, k) = own * at(a, k), at(a, k) = to_left;
      });
    }
  }

  void reverse_powers(const double* powers, double* adjoints, int count, int last) const {
    const int64_t stride = count * width;
    for (int m = last; m > 0; --m)
      times(adjoints + m * stride, count, chain_->transposed)
          .template into<true>(adjoints + (m - 1) * stride);
    if (!chain_->by_jump || !last) return;
    Product<double, kStates>{*this, adjoints + stride, 1, width, powers, n_.states, last * count}
        .template into<true>(chain_->by_jump);
  }

  void finish(int64_t component) {
    chain_ = chains_ + component;
    for (const Powers* own = chain_->of_symbols; own < chain_->of_symbols + n_.symbols; ++own) {
      if (!own->summed) continue;
      std::fill_n(own->adjoints, width, 0.0);
      reverse_powers(own->rows, own->adjoints, 1, own->summed);
    }
    double* __restrict by_rates = task_.gradient->rates + component * n_.states * n_.states;
    for (int64_t i = 0; i < n_.states; ++i, by_rates += n_.states) {
      const double *own = chain_->by_jump + i * width, staying = own[i], scale = 1 / chain_->speed;
      for (int64_t j = 0; j < n_.states; ++j) by_rates[j] += (own[j] - staying) * scale;
    }
  }

  static constexpr auto kInverses = reciprocals<kMostTerms>();

  const Task& task_;
  const Sizes& n_ = task_.n;
  const Plan& plan_ = task_.plan;
  const int64_t site_ = plan_.blocks[task_.block].first;
  Scratch& scratch_;
  Mixture mixture_;
  Chain *chains_, *chain_ = nullptr;  // [component]
  Node* nodes_;                       // [class, node]
  double* rows_;                      // [class, node, state], at the upper end of each branch
  int32_t* symbols_;                  // [node]
  double* terms_;
  bool has_failed_ = false;
};

// Prunes the task's block if it is such a site, and tells whether it did.
inline bool prune_site(const Task& task) {
  const Sizes& n = task.n;
  if (task.plan.spans || task.plan.blocks[task.block].count > 1 || n.states <= 4 || n.labels != 1 ||
      task.has_tip_vectors() || task.direction || task.vectors) {
    return false;
  }
  require(uint32_t(task.plan.constant[task.plan.blocks[task.block].first]) < n.symbols,
          "a constant symbol is out of range");
  Scratch scratch;
  if (padded<double>(n.states) == padded<double>(20)) return SiteSweep<20>(task, scratch).run();
  return SiteSweep<kAnyStates>(task, scratch).run();
}

}  // namespace phylojax
