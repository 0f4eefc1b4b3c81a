// Where a sweep keeps the rows of each node, with their adjoints and their scales.
//
// For the value alone, rows live in their slots. For the gradient they are all kept, and the slots
// hold their adjoints. Each node leaves its slot zero again, while that is in the cache.
// Slots lie on two stacks, for nodes of even and of odd depth, so a parent never covers a child.
#pragma once

#include "scaling.h"
#include "scratch.h"
#include "segments.h"
#include "task.h"

namespace phylojax {

template <class Layout>
class Partials {
  using Real = typename Layout::Real;
  using Exponents = typename Scale<Layout>::Exponents;
  static constexpr int kClasses = Layout::kClasses;

 public:
  // A node that links two segments has a slot of its own in each pass, which all threads see.
  PHYLOJAX_APART Partials(const Task& task, const Segments* segments, int64_t row_size,
                          Scratch& scratch)
      : spans_(task.plan.spans_of(task.block)),
        places_(scratch.take<Place>(task.n.nodes())),
        row_size_(row_size),
        nodes_(task.n.nodes()),
        has_gradient_(task.gradient) {
    const int64_t passes = passes_of<Layout>(task.n), links = segments ? segments->links.size() : 0;
    most_rows_ = check_block(task.plan, task.n, task.block);
    place_nodes(task);
    for (int64_t k = 0; k < links; ++k) {
      Place& place = places_[segments->links[k].node];
      place.slot = linked_rows_, place.stack = kLinks;
      linked_rows_ += spans_[segments->links[k].node].count;
    }
    keeps_all_ = keeps_all(task, kept_rows_);
    linked_ = slots(passes * linked_rows_, scratch);
    if (has_gradient_) std::fill_n(linked_.rows, passes * linked_rows_ * row_size, Real{});
    all_levels_ = scratch.take<Level>(passes * nodes_);
    if (has_gradient_ && keeps_all_) all_kept_ = kept(passes * kept_rows_, scratch);
  }

  // Whether the rows of all passes stay for the way down. If not, each pass goes up again.
  static bool keeps_all(const Task& task, int64_t rows) {
    const double cells = 1.0 * rows * task.n.classes * task.n.states * (1 + Layout::kHasTangents);
    return !task.gradient || passes_of<Layout>(task.n) == 1 || cells * sizeof(Real) <= kMostKept;
  }
  bool keeps_all() const { return keeps_all_; }

  // Each thread that works on the block has a copy, and calls this first.
  PHYLOJAX_APART void take_own_memory(Scratch& scratch) {
    for (int k : {0, 1}) {
      slots_[k] = slots(heights_[k], scratch);
      if (has_gradient_) std::fill_n(slots_[k].rows, heights_[k] * row_size_, Real{});
    }
    if (!has_gradient_) all_kept_.factors = scratch.take<Real>(most_rows_ * kClasses);
    if (!keeps_all_) all_kept_ = kept(kept_rows_, scratch);
  }

  void select(int64_t pass) {
    levels_ = all_levels_ + pass * nodes_;
    slots_[kLinks] = {linked_.rows + pass * linked_rows_ * row_size_,
                      linked_.exponents + pass * linked_rows_};
    const int64_t first = has_gradient_ && keeps_all_ ? pass * kept_rows_ : 0;
    kept_ = {all_kept_.rows + first * row_size_, all_kept_.factors + first * kClasses};
  }

  PHYLOJAX_INLINE Rows<Real> rows(int64_t node) const {
    const Place& place = places_[node];
    Real* own = slots_[place.stack].rows + place.slot * row_size_;
    return {has_gradient_ ? kept_.rows + place.kept * row_size_ : own, own, spans_[node].count};
  }

  PHYLOJAX_INLINE Scale<Layout> scale(int64_t node) const {
    return {levels_[places_[node].rank],
            slots_[places_[node].stack].exponents + places_[node].slot};
  }

  // [row, class], by which the node was rescaled.
  Real* factors(int64_t node) const { return kept_.factors + places_[node].kept * kClasses; }

 private:
  static constexpr double kMostKept = 1 << 27;  // bytes

  static constexpr int kLinks = 2;  // in place of a stack

  struct Place {
    int64_t slot, kept;   // in rows
    int32_t stack, rank;  // in the order of the sweep, which keeps threads apart in the cache
  };
  struct Slotted {
    Real* rows;
    Exponents* exponents;
  };
  struct Kept {
    Real *rows, *factors;
  };

  // In an order that is not depth first, a child may lie below the top, and then keeps its room.
  void place_nodes(const Task& task) {
    int64_t tops[2] = {};
    int32_t rank = 0;
    for (int32_t node : task.order.nodes) {
      const int stack = task.order.is_odd[node];
      places_[node] = {tops[stack], has_gradient_ ? kept_rows_ : 0, stack, rank++};
      kept_rows_ += spans_[node].count;
      heights_[stack] = std::max(heights_[stack], tops[stack] += spans_[node].count);
      if (node < task.n.tips) continue;
      auto [lower, upper] = task.plan.children[node - task.n.tips];
      if (places_[lower].slot > places_[upper].slot) std::swap(lower, upper);
      for (int32_t child : {upper, lower}) {
        if (places_[child].slot + spans_[child].count == tops[!stack])
          tops[!stack] = places_[child].slot;
      }
    }
  }

  Slotted slots(int64_t rows, Scratch& scratch) const {
    return {scratch.take<Real>(rows * row_size_), scratch.take<Exponents>(rows)};
  }
  Kept kept(int64_t rows, Scratch& scratch) const {
    return {scratch.take<Real>(rows * row_size_), scratch.take<Real>(rows * kClasses)};
  }

  const Span* spans_;
  Place* places_;  // [node]
  int64_t row_size_, nodes_, most_rows_, heights_[2] = {}, kept_rows_ = 0, linked_rows_ = 0;
  bool has_gradient_, keeps_all_;
  Slotted slots_[3], linked_;  // a thread's stacks and the selected pass's links; all the links
  Kept all_kept_{}, kept_;
  Level *all_levels_, *levels_;
};

}  // namespace phylojax
