// Pruning of one block of patterns: up the tree for the value, and down again for the gradient.
#pragma once

#include "mixture.h"
#include "narrow.h"
#include "partials.h"
#include "transitions.h"
#include "wide.h"

namespace phylojax {

using Nodes = std::vector<int32_t>;  // each after its children

template <class Layout>
class Sweep {
  using Real = typename Layout::Real;
  static constexpr int kClasses = Layout::kClasses;
  static constexpr bool kHasTangents = Layout::kHasTangents;

 public:
  // What one job adds to the parts of the gradient that all nodes have in common.
  struct Share {
    typename Transitions<Layout>::Sums* sums;
    double* by_table;
  };

  PHYLOJAX_APART Sweep(const Task& task, const Segments* segments, Scratch& scratch)
      : task_(task),
        layout_(n_.states, task.symbols(), scratch),
        partials_(task, segments, layout_.row_size, scratch),
        transitions_(layout_, n_, plan_, task.parameters, scratch, task.direction, task.gradient,
                     partials_.keeps_all()),
        mixture_(*new (scratch.take<Mixture>(1))
                     Mixture(n_, plan_, block_, passes_of<Layout>(n_) * kClasses,
                             Range<Real>::kSingle, scratch, kHasTangents)) {
    take_own_memory(scratch);
    segments ? transitions_.prepare() : partials_.take_own_memory(scratch);
  }

  // A thread's own copy of a sweep with segments, which itself only adds up the shares.
  PHYLOJAX_APART Sweep(const Sweep& shared, Scratch& scratch)
      : task_(shared.task_),
        layout_(n_.states, task_.symbols(), scratch),
        partials_(shared.partials_),
        transitions_(shared.transitions_),
        mixture_(shared.mixture_) {
    take_own_memory(scratch);
    partials_.take_own_memory(scratch);
  }

  Mixture& mixture() const { return mixture_; }

  // Tells whether anything underflowed. With a `floor`, which is added to the entries of each node
  // that comes near to that, the terms of the mixture are upper bounds.
  PHYLOJAX_APART bool up(int64_t pass, const Nodes& nodes, Real floor = 0) {
    take_underflow_flag();
    select(pass, nullptr);
    for (int32_t node : nodes) forward(node, floor);
    if (nodes.back() == n_.root()) sum_at_root();
    return take_underflow_flag();
  }

  // Adds the gradient, once the mixture has its slopes.
  PHYLOJAX_APART void down(int64_t pass, const Nodes& nodes, const Share* share = nullptr) {
    select(pass, share);
    for (size_t k = 0; !partials_.keeps_all() && k < nodes.size(); ++k) forward(nodes[k], 0);
    if (nodes.back() == n_.root()) reverse_at_root();
    for (size_t k = nodes.size(); k-- > 0;) reverse(nodes[k]);
  }

  Share new_share(Scratch& scratch) const {
    return {transitions_.new_sums(n_.labels, scratch),
            task_.gradient->table ? scratch.zeros<double>(n_.symbols * n_.states) : nullptr};
  }

  void add(int64_t pass, const Share& share) {
    transitions_.add(pass, share.sums);
    for (int64_t k = 0; share.by_table && k < n_.symbols * n_.states; ++k)
      task_.gradient->table[k] += share.by_table[k];
  }

  void finish() { transitions_.finish(); }

 private:
  PHYLOJAX_APART void take_own_memory(Scratch& scratch) {
    transitions_.take_own_memory(layout_, scratch);
    by_matrix_ = scratch.zeros<Real>(layout_.matrix_size);
    root_ = scratch.zeros<Real>(layout_.row_size);
    if (!task_.parameters.tips) show(0);
  }

  // Calls visit(class in the pass, state, place in a lone row).
  template <class F>
  void each_entry(F visit) const {
    for (int c = 0; c < classes_; ++c) {
      for (int64_t s = 0; s < n_.states; ++s) visit(c, s, layout_.at(1, 0, c, s));
    }
  }

  const double* prior(int c, const Parameters<const double>& of) const {
    return of.root + (first_class_ + c) * n_.states;
  }

  bool has_weight(int c, const Parameters<const double>& of) const {
    return std::count(prior(c, of), prior(c, of) + n_.states, 0.0) < n_.states;
  }

  PHYLOJAX_APART void select(int64_t pass, const Share* share) {
    first_class_ = pass * kClasses;
    classes_ = static_cast<int>(std::min<int64_t>(kClasses, n_.classes - first_class_));
    for (int c = 0; c < kClasses; ++c) {
      counts_[c] = c < classes_ && (!has_prior_ || has_weight(c, task_.parameters) ||
                                    (kHasTangents && has_weight(c, *task_.direction)));
    }
    layout_.select(classes_);
    transitions_.select(pass, counts_, share ? share->sums : nullptr);
    partials_.select(pass);
    by_table_ = share ? share->by_table : nullptr;
  }

  PHYLOJAX_APART void show(int64_t tip) {
    const double* table = task_.table(tip);
    layout_.show(table, task_.symbols(), !task_.has_tip_vectors());
    if (!task_.has_tip_vectors()) return;
    largest_shown_ = greatest(table, task_.symbols() * n_.states);
    if constexpr (kHasTangents)
      layout_.show_change(task_.table(tip, *task_.direction), task_.symbols());
  }

  PHYLOJAX_INLINE Rows<Real> rows(int64_t node) const { return partials_.rows(node); }
  const Pair* pairs(int64_t node) const { return plan_.pairs + spans_[node].first; }

  PHYLOJAX_INLINE Step<Real> step(int64_t node) const {
    const auto [left, right] = plan_.children[node - n_.tips];
    return {rows(left), rows(right), rows(node), pairs(node)};
  }

  PHYLOJAX_APART void forward(int64_t node, Real floor) {
    const int64_t branch = plan_.branches[node], count = spans_[node].count;
    const Real* matrix = transitions_.make(branch);
    const Scale<Layout> scale = partials_.scale(node);
    Real least = 0;
    if (node >= n_.tips) {
      const Step<Real> own = step(node);
      const auto [left, right] = plan_.children[node - n_.tips];
      check_pairs(own.pairs, count, own.left.count, own.right.count);
      scale.join(partials_.scale(left), partials_.scale(right), own.pairs, count);
      if (meets_ && node == n_.root()) return;
      least = branch >= 0 ? layout_.template join<true>(own, matrix)
                          : layout_.template join<false>(own, matrix);
    } else if (branch == kPrior) {
      check_pairs(pairs(node), count, 1, 1);
      least = set_prior(rows(node));
      scale.level = {};
    } else {
      check_pairs(pairs(node), count, task_.symbols(), 1);
      if (task_.parameters.tips) show(node);
      least = branch < 0 ? set_ones(rows(node)) : layout_.tip(pairs(node), rows(node), matrix);
      scale.level = {};
      scale.grow(largest_shown_);
    }
    scale.grow(transitions_.growth());
    if (scale.is_due(least)) rescale(node, floor);
    if (task_.vectors) copy_inside(node);
  }

  PHYLOJAX_APART void rescale(int64_t node, Real floor) const {
    const Rows<Real> own = rows(node);
    auto raise = [&](Real amount) {
      for (int64_t k = 0; floor && k < layout_.used(own.count); ++k) own.values[k] += amount;
    };
    raise(Range<Real>::kMostLost);
    partials_.scale(node).rescale(layout_, own, partials_.factors(node));
    raise(floor);
  }

  PHYLOJAX_APART void reverse(int64_t node) {
    if (meets_ && node == n_.root()) return;
    const int64_t branch = plan_.branches[node];
    const Rows<Real> own = rows(node);
    if (task_.vectors) copy_out(node, own.adjoints, task_.vectors->outside);
    if (partials_.scale(node).level.is_rescaled)
      layout_.multiply(own.adjoints, own.count, partials_.factors(node));
    if (node < n_.tips && branch < 0) {
      if (branch == kPrior) add_to_root_gradient(own.adjoints);
      std::fill_n(own.adjoints, own.count * layout_.row_size, Real{});
      return;
    }
    if (node < n_.tips) {
      if (task_.parameters.tips) show(node);
      if (task_.has_tip_vectors()) {
        layout_.reverse_table(pairs(node), own, transitions_.recall(branch), counts_,
                              by_table_ ? by_table_ : task_.table(node, *task_.gradient));
      }
      layout_.reverse_tip(pairs(node), own, by_matrix_);
    } else {
      const Real* matrix = transitions_.recall(branch);
      if (branch < 0) return layout_.template reverse_join<false>(step(node), matrix, nullptr);
      layout_.template reverse_join<true>(step(node), matrix, by_matrix_);
    }
    transitions_.reverse(branch, by_matrix_);
  }

  // A class of weight zero gets ones here, and is left out at the root. Rows of zeros could not be
  // rescaled, and the derivative by its weight would be lost on the way.
  PHYLOJAX_APART Real set_prior(Rows<Real> out) const {
    require(out.count == 1, "the prior has more than one row");
    Real least = set_ones(out);
    each_entry([&](int c, int64_t s, int64_t at) {
      if (counts_[c]) least = smaller(least, out.values[at] = prior(c, task_.parameters)[s]);
      if (kHasTangents) out.values[layout_.row_size / 2 + at] = prior(c, *task_.direction)[s];
    });
    return least;
  }

  // For a tip that only pads the tree.
  PHYLOJAX_APART Real set_ones(Rows<Real> out) const {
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
    if (kHasTangents) row += layout_.row_size / 2;
    each_entry([&](int c, int64_t s, int64_t at) { gradient[c * n_.states + s] += row[at]; });
  }

  const Real* root_weights() const {
    std::fill_n(root_, layout_.row_size, Real{});
    each_entry([&](int c, int64_t s, int64_t at) {
      root_[at] = has_prior_ ? 1 : prior(c, task_.parameters)[s];
    });
    return root_;
  }

  void sum_at_root() {
    double* terms = mixture_.terms(first_class_);
    if (meets_) {
      if constexpr (!Range<Real>::kSingle) layout_.meet(step(n_.root()), terms, mixture_.stride());
    } else if constexpr (!kHasTangents) {
      layout_.weigh(rows(n_.root()), root_weights(), terms, mixture_.stride());
    }
    const Scale<Layout> scale = partials_.scale(n_.root());
    const bool is_plain = meets_ && !scale.level.has_exponents;
    for (int c = 0; c < classes_; ++c) {
      if (!is_plain) scale.copy(c, block_.count, mixture_.exponents(first_class_ + c), 1);
      mixture_.describe(first_class_ + c, counts_[c], scale.ceiling(), is_plain);
    }
  }

  void reverse_at_root() {
    const double* slopes = mixture_.slopes(first_class_);
    if (meets_) {
      if constexpr (!Range<Real>::kSingle)
        layout_.reverse_meet(step(n_.root()), slopes, mixture_.stride());
    } else if constexpr (!kHasTangents) {
      layout_.reverse_weigh(rows(n_.root()), root_weights(), slopes, mixture_.stride(), by_matrix_);
      if (!has_prior_) add_to_root_gradient(by_matrix_);
    }
  }

  PHYLOJAX_APART void copy_inside(int64_t node) const {
    copy_out(node, rows(node).values, task_.vectors->inside);
    each_entry([&](int c, int64_t s, int64_t) {
      double* first = task_.vectors->exponents + task_.vector_at(node, 0, first_class_ + c) + s;
      partials_.scale(node).copy(c, block_.count, first, n_.classes * n_.states);
    });
  }

  PHYLOJAX_APART void copy_out(int64_t node, const Real* own, double* out) const {
    for (int64_t i = 0; i < block_.count; ++i) {
      each_entry([&](int c, int64_t s, int64_t) {
        out[task_.vector_at(node, i, first_class_ + c) + s] =
            own[layout_.at(block_.count, i, c, s)];
      });
    }
  }

  const Task& task_;
  const Sizes& n_ = task_.n;
  const Plan& plan_ = task_.plan;
  const Block block_ = plan_.blocks[task_.block];
  const Span* spans_ = plan_.spans_of(task_.block);
  const bool has_prior_ = plan_.branches[n_.tips - 1] == kPrior;
  // The root needs no rows of its own, unless they are floats, which it must rescale.
  const bool meets_ = has_prior_ && !Range<Real>::kSingle;
  Layout layout_;
  Partials<Layout> partials_;
  Transitions<Layout> transitions_;
  Mixture& mixture_;
  Real *by_matrix_, *root_;
  double *by_table_ = nullptr, largest_shown_ = 1;
  int64_t first_class_ = 0;
  int classes_ = 0;                      // in this pass
  std::array<bool, kClasses> counts_{};  // whether each has any weight
};

template <class T>
struct Type {
  using type = T;
};

// Each layout takes seconds to compile, and on x86 the baseline serves only very old processors.
#if defined(__x86_64__) && !defined(__AVX2__)
constexpr bool kHasProteinLayout = false;
#else
constexpr bool kHasProteinLayout = true;
#endif

// Calls visit(Type<the layout for so many states>).
template <class Real, class F>
auto with_layout(int64_t states, F visit) {
  if (states <= 4) return visit(Type<Narrow<Real>>{});
  if constexpr (kHasProteinLayout && sizeof(Real) == 8) {
    if (padded<Real>(states) == padded<Real>(20)) return visit(Type<Wide<Real, 20>>{});
  }
  return visit(Type<Wide<Real, kAnyStates>>{});
}

}  // namespace phylojax
