// Pruning of one block of patterns: up the tree for the value, and down again for the gradient.
#pragma once

#include "mixture.h"
#include "narrow.h"
#include "scaling.h"
#include "task.h"
#include "transitions.h"
#include "wide.h"

namespace phylojax {

template <class Layout>
class Sweep {
  using Real = typename Layout::Real;
  static constexpr int kClasses = Layout::kClasses;

 public:
  Sweep(const Task& task, Scratch& scratch)
      : task_(task),
        n_(task.n),
        plan_(task.plan),
        block_(plan_.blocks[task.block]),
        spans_(plan_.spans_of(task.block)),
        // The odd size keeps the slots from meeting in the same sets of the cache.
        slot_rows_(check_block(plan_, n_, task.block) / 32 * 32 + 39),
        passes_((n_.classes + kClasses - 1) / kClasses),
        has_prior_(plan_.branches[n_.tips - 1] == kPrior),
        scratch_(scratch),
        layout_(n_.states, task.symbols(), scratch_),
        transitions_(layout_, n_, plan_, task.parameters, task.gradient, scratch_),
        scaling_(layout_, n_, task.slots, slot_rows_, task.gradient ? passes_ : 0, scratch_),
        mixture_(n_, plan_, block_, passes_ * kClasses, Range<Real>::kSingle, scratch_),
        by_matrix_(scratch_.zeros<Real>(layout_.matrix_size)),
        root_(scratch_.zeros<Real>(layout_.row_size)),
        slots_(scratch_.take<Real>(task.slots.count * slot_rows_ * layout_.row_size)),
        starts_(scratch_.take<int64_t>(n_.nodes())) {
    if (!task.tips) show(0);
    if (!task.gradient) return;
    walk_up([&](int64_t node) {
      require(!task.vectors || spans_[node].count == block_.count, "the plan is not dense");
      starts_[node] = kept_rows_;
      kept_rows_ += spans_[node].count;
    });
    kept_ = scratch_.take<Real>(passes_ * kept_rows_ * layout_.row_size);
    std::fill_n(slots_, task.slots.count * slot_rows_ * layout_.row_size, Real{});
    scaling_.keep(passes_ * kept_rows_, scratch_);
  }

  // Sets the block's log-likelihoods, and tells whether anything underflowed. With a `floor`, which
  // is added to the entries of each node that comes near to that, they are upper bounds.
  bool up(double* log_likelihoods, Real floor = 0) {
    take_underflow_flag();
    for (int64_t pass = 0; pass < passes_; ++pass) {
      select(pass);
      walk_up([&](int64_t node) { forward(node, floor); });
      weigh_root();
    }
    const bool has_underflowed = take_underflow_flag();
    if (has_underflowed && task_.gradient) least_ = mixture_.least_of_classes(scratch_);
    mixture_.log_likelihoods(task_.parameters.invariant, log_likelihoods);
    return has_underflowed;
  }

  // After an underflow on the way to a gradient: the log-likelihood in a pattern's worst class.
  double least_of_classes(int64_t pattern) const { return least_[pattern]; }

  // Adds the gradient, for these weights of the block's patterns.
  void down(const double* weights) {
    mixture_.reverse(weights, task_.gradient->invariant);
    for (int64_t pass = passes_ - 1; pass >= 0; --pass) {
      select(pass);
      layout_.reverse_weigh(rows(n_.root()), root_, mixture_.slopes(first_class_),
                            mixture_.stride(), by_matrix_);
      if (!has_prior_) add_to_root_gradient(by_matrix_);
      walk_down([&](int64_t node) { reverse(node); });
    }
    transitions_.finish();
  }

 private:
  // A tip is visited just before its parent, as Slots expects.
  template <class F>
  void walk_up(F visit) const {
    for (int64_t node = n_.tips; node < n_.nodes(); ++node) {
      const auto [left, right] = plan_.children[node - n_.tips];
      if (left < n_.tips) visit(left);
      if (right < n_.tips) visit(right);
      visit(node);
    }
  }

  template <class F>
  void walk_down(F visit) const {
    for (int64_t node = n_.root(); node >= n_.tips; --node) {
      const auto [left, right] = plan_.children[node - n_.tips];
      visit(node);
      if (right < n_.tips) visit(right);
      if (left < n_.tips) visit(left);
    }
  }

  // Calls visit(class in the pass, state, place in a lone row).
  template <class F>
  void each_entry(F visit) const {
    for (int c = 0; c < classes_; ++c) {
      for (int64_t s = 0; s < n_.states; ++s) visit(c, s, layout_.at(1, 0, c, s));
    }
  }

  const double* prior(int c) const {
    return task_.parameters.root + (first_class_ + c) * n_.states;
  }

  void select(int64_t pass) {
    pass_ = pass;
    first_class_ = pass * kClasses;
    classes_ = static_cast<int>(std::min<int64_t>(kClasses, n_.classes - first_class_));
    for (int c = 0; c < kClasses; ++c) {
      counts_[c] = c < classes_ &&
                   (!has_prior_ || std::count(prior(c), prior(c) + n_.states, 0.0) < n_.states);
    }
    layout_.select(classes_);
    transitions_.select(pass, counts_);
    scaling_.select(pass);
    std::fill_n(root_, layout_.row_size, Real{});
    each_entry([&](int c, int64_t s, int64_t at) { root_[at] = has_prior_ ? 1 : prior(c)[s]; });
  }

  void show(int64_t tip) {
    const double* table = task_.table(tip);
    layout_.show(table, task_.symbols(), !task_.has_tip_vectors());
    if (task_.has_tip_vectors()) largest_shown_ = greatest(table, task_.symbols() * n_.states);
  }

  int64_t kept_row(int64_t node) const { return kept_ ? pass_ * kept_rows_ + starts_[node] : 0; }

  // For the value alone, rows live in their slots. For the gradient they are all kept, and the
  // slots hold their adjoints. Each node leaves its slot zero again, while it is in the cache.
  PHYLOJAX_INLINE Rows<Real> rows(int64_t node) const {
    Real* own = slots_ + task_.slots.of[node] * slot_rows_ * layout_.row_size;
    return {kept_ ? kept_ + kept_row(node) * layout_.row_size : own, own, spans_[node].count};
  }

  const Pair* pairs(int64_t node) const { return plan_.pairs + spans_[node].first; }

  PHYLOJAX_INLINE Step<Real> step(int64_t node) const {
    const auto [left, right] = plan_.children[node - n_.tips];
    return {rows(left), rows(right), rows(node), pairs(node)};
  }

  void forward(int64_t node, Real floor) {
    const int64_t branch = plan_.branches[node], count = spans_[node].count;
    const Real* matrix = transitions_.make(branch);
    Real least = 0;
    if (node >= n_.tips) {
      const Step<Real> own = step(node);
      const auto [left, right] = plan_.children[node - n_.tips];
      if (pass_ == 0) check_pairs(own.pairs, count, own.left.count, own.right.count);
      least = branch >= 0 ? layout_.template join<true>(own, matrix)
                          : layout_.template join<false>(own, matrix);
      scaling_.of(node).join(scaling_.of(left), scaling_.of(right), own.pairs, count);
    } else if (branch == kPrior) {
      check_pairs(pairs(node), count, 1, 1);
      least = set_prior(rows(node));
      scaling_.of(node).level = {};
    } else {
      if (pass_ == 0) check_pairs(pairs(node), count, task_.symbols(), task_.tips ? count : 1);
      if (task_.tips) show(node);
      least = branch < 0 ? set_ones(rows(node)) : layout_.tip(pairs(node), rows(node), matrix);
      scaling_.of(node).level = {};
      scaling_.of(node).grow(largest_shown_);
    }
    scaling_.of(node).grow(transitions_.growth());
    if (scaling_.of(node).is_due(least)) {
      if (floor) raise(node, Range<Real>::kMostLost);
      scaling_.rescale(node, rows(node), kept_row(node));
      if (floor) raise(node, floor);
    }
    if (task_.vectors) {
      copy_out(node, rows(node).values, task_.vectors->inside);
      each_entry([&](int c, int64_t s, int64_t) {
        double* first = task_.vectors->exponents + task_.vector_at(node, 0, first_class_ + c) + s;
        scaling_.of(node).copy(c, count, first, n_.classes * n_.states);
      });
    }
  }

  void raise(int64_t node, Real amount) const {
    const Rows<Real> own = rows(node);
    for (int64_t k = 0; k < layout_.used(own.count); ++k) own.values[k] += amount;
  }

  void reverse(int64_t node) {
    const int64_t branch = plan_.branches[node];
    if (task_.vectors) copy_out(node, rows(node).adjoints, task_.vectors->outside);
    scaling_.reverse(node, rows(node), kept_row(node));
    if (node < n_.tips && branch < 0) {
      if (branch == kPrior) add_to_root_gradient(rows(node).adjoints);
      std::fill_n(rows(node).adjoints, rows(node).count * layout_.row_size, Real{});
      return;
    }
    if (node < n_.tips) {
      if (task_.tips) layout_.show(task_.table(node), task_.symbols(), false);
      if (task_.has_tip_vectors()) {
        layout_.reverse_table(pairs(node), rows(node), transitions_.recall(branch), counts_,
                              task_.by_table(node));
      }
      layout_.reverse_tip(pairs(node), rows(node), by_matrix_);
    } else {
      const Step<Real> own = step(node);
      const Real* matrix = transitions_.recall(branch);
      if (branch < 0) return layout_.template reverse_join<false>(own, matrix, nullptr);
      layout_.template reverse_join<true>(own, matrix, by_matrix_);
    }
    transitions_.reverse(branch, by_matrix_);
  }

  // A class of weight zero gets ones here, and is left out at the root. Rows of zeros could not be
  // rescaled, and the derivative by its weight would be lost on the way.
  Real set_prior(Rows<Real> out) const {
    require(out.count == 1, "the prior has more than one row");
    Real least = 1;
    std::fill_n(out.values, layout_.row_size, Real{});
    for (int c = 0; c < kClasses; ++c) {
      for (int64_t s = 0; s < n_.states; ++s) {
        least = smaller(least, out.values[layout_.at(1, 0, c, s)] = counts_[c] ? prior(c)[s] : 1);
      }
    }
    return least;
  }

  // For a tip that only pads the tree.
  Real set_ones(Rows<Real> out) const {
    std::fill_n(out.values, out.count * layout_.row_size, Real{});
    for (int64_t i = 0; i < out.count; ++i) {
      for (int c = 0; c < kClasses; ++c) {
        for (int64_t s = 0; s < n_.states; ++s) out.values[layout_.at(out.count, i, c, s)] = 1;
      }
    }
    return 1;
  }

  void add_to_root_gradient(const Real* row) const {
    double* gradient = task_.gradient->root + first_class_ * n_.states;
    each_entry([&](int c, int64_t s, int64_t at) { gradient[c * n_.states + s] += row[at]; });
  }

  void weigh_root() {
    layout_.weigh(rows(n_.root()), root_, mixture_.terms(first_class_), mixture_.stride());
    for (int c = 0; c < classes_; ++c) {
      scaling_.of(n_.root()).copy(c, block_.count, mixture_.exponents(first_class_ + c), 1);
      mixture_.describe(first_class_ + c, counts_[c], scaling_.of(n_.root()).ceiling());
    }
  }

  void copy_out(int64_t node, const Real* own, double* out) const {
    for (int64_t i = 0; i < block_.count; ++i) {
      each_entry([&](int c, int64_t s, int64_t) {
        out[task_.vector_at(node, i, first_class_ + c) + s] =
            own[layout_.at(block_.count, i, c, s)];
      });
    }
  }

  const Task& task_;
  const Sizes& n_;
  const Plan& plan_;
  const Block block_;
  const Span* spans_;
  const int64_t slot_rows_, passes_;
  const bool has_prior_;
  Scratch& scratch_;
  Layout layout_;
  Transitions<Layout> transitions_;
  Scaling<Layout> scaling_;
  Mixture mixture_;
  Real *by_matrix_, *root_, *slots_, *kept_ = nullptr;
  const double* least_ = nullptr;
  double largest_shown_ = 1;
  int64_t *starts_, kept_rows_ = 0;
  int64_t pass_ = 0, first_class_ = 0;
  int classes_ = 0;                      // in this pass
  std::array<bool, kClasses> counts_{};  // whether each has any weight
};

template <class T>
struct Type {
  using type = T;
};

// Calls visit(Type<the layout for so many states>).
template <class Real, class F>
auto with_layout(int64_t states, F visit) {
  auto is_like = [&](int64_t other) {
    return padded<double>(states) == padded<double>(other) &&
           padded<Real>(states) == padded<Real>(other);
  };
  if (states <= 4) return visit(Type<Narrow<Real>>{});
  if (is_like(20)) return visit(Type<Wide<Real, 20>>{});
  if (is_like(61)) return visit(Type<Wide<Real, 61>>{});
  return visit(Type<Wide<Real, kAnyStates>>{});
}

}  // namespace phylojax
