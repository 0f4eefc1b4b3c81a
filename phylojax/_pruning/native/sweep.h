// Pruning of one block of patterns: up the tree for the value, and down again for the gradient.
#pragma once

#include "mixture.h"
#include "narrow.h"
#include "tips.h"
#include "transitions.h"
#include "wide.h"

namespace phylojax {

// Copies of every node's rows, for a plan that has one row for each pattern.
struct Vectors {
  double* inside;     // [node, pattern, class, state]
  double* exponents;  // [node, pattern, class]
  double* outside;    // [node, pattern, class, state]
};

struct Task {
  const Sizes& n;
  const Plan& plan;
  const Slots& slots;
  int64_t block;
  Parameters<const double> parameters;  // of the block's part
  double* log_likelihoods;              // [pattern]
  const double* weights;                // [pattern]; null, with `gradient`, for the value alone
  const Parameters<double>* gradient;   // added to
  const Vectors* vectors;               // null unless wanted
};

template <class Layout>
class Sweep {
  using Cell = typename Layout::Cell;
  static constexpr int kClasses = Layout::kClasses;

 public:
  explicit Sweep(const Task& task)
      : task_(task),
        n_(task.n),
        plan_(task.plan),
        block_(plan_.blocks[task.block]),
        spans_(plan_.spans + task.block * n_.nodes()),
        // The odd size keeps the slots from meeting in the same sets of the cache.
        slot_rows_(check_block(plan_, n_, task.block) / 32 * 32 + 39),
        passes_((n_.classes + kClasses - 1) / kClasses),
        layout_(n_.states, scratch_),
        transitions_(layout_, n_, plan_.labels, task.parameters, task.gradient, scratch_),
        tips_(layout_, n_, plan_.table, scratch_),
        mixture_(n_, plan_, block_, scratch_),
        matrix_(scratch_.zeros<Cell>(layout_.states * layout_.width)),
        by_matrix_(scratch_.zeros<Cell>(layout_.states * layout_.width)),
        root_(scratch_.zeros<Cell>(layout_.width)),
        slots_(scratch_.take<Cell>(task.slots.count * slot_rows_ * layout_.width)),
        exponents_(scratch_.take<Integers<Cell>>(task.slots.count * slot_rows_)) {
    if (!task.gradient) return;
    starts_ = scratch_.take<int64_t>(n_.nodes());
    walk_up([&](int64_t node) {
      require(!task.vectors || spans_[node].count == block_.count, "the plan is not dense");
      starts_[node] = kept_rows_;
      kept_rows_ += spans_[node].count;
    });
    kept_ = scratch_.take<Cell>(passes_ * kept_rows_ * layout_.width);
  }

  void run() {
    for (int64_t pass = 0; pass < passes_; ++pass) {
      select(pass);
      walk_up([&](int64_t node) { forward(node); });
      weigh_root();
    }
    mixture_.log_likelihoods(task_.parameters.invariant, task_.log_likelihoods + block_.first);
    if (!task_.gradient) return;
    mixture_.reverse(task_.weights + block_.first, task_.gradient->invariant);
    for (int64_t pass = passes_ - 1; pass >= 0; --pass) {
      select(pass);
      reverse_root();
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

  void select(int64_t pass) {
    pass_ = pass;
    first_class_ = pass * kClasses;
    classes_ = static_cast<int>(std::min<int64_t>(kClasses, n_.classes - first_class_));
    transitions_.select(pass);
    const double* root = task_.parameters.root + first_class_ * n_.states;
    for (int64_t s = 0; s < n_.states; ++s) {
      root_[s] = by_lane<Cell>([&](int c) { return c < classes_ ? root[c * n_.states + s] : 0.0; });
    }
  }

  // For the value alone, rows live in their slots. For the gradient they are all kept, and the
  // slots hold their adjoints.
  Rows<Cell> rows(int64_t node) const {
    const int64_t slot = task_.slots.of[node] * slot_rows_;
    Cell* own = slots_ + slot * layout_.width;
    Cell* values = kept_ ? kept_ + (pass_ * kept_rows_ + starts_[node]) * layout_.width : own;
    return {values, exponents_ + slot, own};
  }

  const Pair* pairs(int64_t node) const { return plan_.pairs + spans_[node].first; }

  Step<Cell> step(int64_t node) const {
    const auto [left, right] = plan_.children[node - n_.tips];
    return {rows(left), rows(right), rows(node), pairs(node), spans_[node].count};
  }

  void forward(int64_t node) {
    const int64_t branch = plan_.branches[node], count = spans_[node].count;
    if (branch >= 0) transitions_.matrix(branch, matrix_);
    if (node < n_.tips) {
      if (pass_ == 0) check_pairs(pairs(node), count, n_.symbols, 1);
      tips_.forward(pairs(node), count, matrix_, rows(node));
    } else {
      const auto [left, right] = plan_.children[node - n_.tips];
      if (pass_ == 0) check_pairs(pairs(node), count, spans_[left].count, spans_[right].count);
      branch >= 0 ? layout_.template join<true>(step(node), matrix_)
                  : layout_.template join<false>(step(node), nullptr);
    }
    if (task_.vectors) {
      copy_out(node, rows(node).values, n_.states, layout_.width, task_.vectors->inside);
      copy_out(node, rows(node).exponents, 1, 1, task_.vectors->exponents);
    }
  }

  void reverse(int64_t node) {
    const int64_t branch = plan_.branches[node];
    if (task_.vectors) {
      copy_out(node, rows(node).adjoints, n_.states, layout_.width, task_.vectors->outside);
    }
    if (node < n_.tips) {
      tips_.reverse(pairs(node), spans_[node].count, rows(node).adjoints, by_matrix_);
    } else {
      const auto [left, right] = plan_.children[node - n_.tips];
      clear(layout_, rows(left).adjoints, spans_[left].count);
      clear(layout_, rows(right).adjoints, spans_[right].count);
      if (branch < 0) return layout_.template reverse_join<false>(step(node), nullptr, nullptr);
      transitions_.matrix(branch, matrix_);
      layout_.template reverse_join<true>(step(node), matrix_, by_matrix_);
    }
    transitions_.reverse(branch, by_matrix_);
  }

  void weigh_root() {
    const Rows<Cell> top = rows(n_.root());
    double *terms = mixture_.terms(first_class_), *exponents = mixture_.exponents(first_class_);
    const int64_t stride = mixture_.terms(1) - mixture_.terms(0), classes = classes_;
    for (int64_t i = 0; i < block_.count; ++i) {
      Cell sum{};
      for (int64_t s = 0; s < layout_.states; ++s)
        sum += root_[s] * top.values[i * layout_.width + s];
      PHYLOJAX_UNROLL
      for (int c = 0; c < kClasses; ++c) {
        if (c >= classes) break;
        terms[c * stride + i] = lane(sum, c);
        exponents[c * stride + i] = static_cast<double>(lane(top.exponents[i], c));
      }
    }
  }

  void reverse_root() {
    const Rows<Cell> top = rows(n_.root());
    Cell* __restrict by_root = by_matrix_;
    clear(layout_, by_root, 1);
    for (int64_t i = 0; i < block_.count; ++i) {
      const Cell slope = by_lane<Cell>(
          [&](int c) { return c < classes_ ? mixture_.slopes(first_class_ + c)[i] : 0.0; });
      for (int64_t s = 0; s < layout_.width; ++s) {
        by_root[s] += slope * top.values[i * layout_.width + s];
        top.adjoints[i * layout_.width + s] = slope * root_[s];
      }
    }
    for (int c = 0; c < classes_; ++c) {
      double* gradient = task_.gradient->root + (first_class_ + c) * n_.states;
      for (int64_t s = 0; s < n_.states; ++s) gradient[s] += lane(by_root[s], c);
    }
  }

  // Copies the first `count` cells of each of a node's rows to out[node, pattern, class, cell].
  template <class T>
  void copy_out(int64_t node, const T* cells, int64_t count, int64_t width, double* out) const {
    for (int64_t i = 0; i < block_.count; ++i) {
      const int64_t first = (node * n_.patterns + block_.first + i) * n_.classes + first_class_;
      for (int c = 0; c < classes_; ++c) {
        for (int64_t s = 0; s < count; ++s) {
          out[(first + c) * count + s] = static_cast<double>(lane(cells[i * width + s], c));
        }
      }
    }
  }

  const Task& task_;
  const Sizes& n_;
  const Plan& plan_;
  const Block block_;
  const Span* spans_;
  const int64_t slot_rows_, passes_;
  Scratch scratch_;
  const Layout layout_;
  Transitions<Layout> transitions_;
  const Tips<Layout> tips_;
  Mixture mixture_;
  Cell *matrix_, *by_matrix_, *root_, *slots_;
  Integers<Cell>* exponents_;
  Cell* kept_ = nullptr;
  int64_t *starts_ = nullptr, kept_rows_ = 0;
  int64_t pass_ = 0, first_class_ = 0;
  int classes_ = 0;  // in this pass
};

inline void sweep(const Task& task) {
  [[maybe_unused]] FlushSubnormals flush;
  constexpr int64_t kProtein = padded(20), kCodon = padded(61);
  if (task.n.states <= Narrow::states) return Sweep<Narrow>(task).run();
  if (padded(task.n.states) == kProtein) return Sweep<Wide<FixedWidth<kProtein>>>(task).run();
  if (padded(task.n.states) == kCodon) return Sweep<Wide<FixedWidth<kCodon>>>(task).run();
  Sweep<Wide<AnyWidth>>(task).run();
}

}  // namespace phylojax
