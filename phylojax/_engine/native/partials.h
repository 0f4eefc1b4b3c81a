// Where a sweep keeps the rows of each node, with their adjoints and their scales.
//
// For the value alone, rows live in their slots. For the gradient they are all kept, and the slots
// hold their adjoints. Each node leaves its slot zero again, while that is in the cache.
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
  Partials(const Task& task, const Segments* segments, int64_t row_size, Scratch& scratch)
      : spans_(task.plan.spans_of(task.block)),
        places_(scratch.take<Place>(task.n.nodes())),
        row_size_(row_size),
        nodes_(task.n.nodes()),
        has_gradient_(task.gradient) {
    const int64_t passes = passes_of<Layout>(task.n), links = segments ? segments->links.size() : 0;
    // The odd size keeps the slots from meeting in the same sets of the cache.
    most_rows_ = check_block(task.plan, task.n, task.block) / 32 * 32 + 39;
    slot_rows_ = task.slots.count * most_rows_;
    for (int32_t node : task.slots.order) {
      places_[node] = {task.slots.of[node] * most_rows_, has_gradient_ ? kept_rows_ : 0, 0};
      kept_rows_ += spans_[node].count;
    }
    for (int64_t k = 0; k < links; ++k) {
      Place& place = places_[segments->links[k].node];
      place.slot = linked_rows_, place.is_link = 1;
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
  void take_own_memory(Scratch& scratch) {
    slots_[0] = slots(slot_rows_, scratch);
    if (!has_gradient_) all_kept_.factors = scratch.take<Real>(most_rows_ * kClasses);
    if (has_gradient_) std::fill_n(slots_[0].rows, slot_rows_ * row_size_, Real{});
    if (!keeps_all_) all_kept_ = kept(kept_rows_, scratch);
  }

  void select(int64_t pass) {
    levels_ = all_levels_ + pass * nodes_;
    slots_[1] = {linked_.rows + pass * linked_rows_ * row_size_,
                 linked_.exponents + pass * linked_rows_};
    const int64_t first = has_gradient_ && keeps_all_ ? pass * kept_rows_ : 0;
    kept_ = {all_kept_.rows + first * row_size_, all_kept_.factors + first * kClasses};
  }

  PHYLOJAX_INLINE Rows<Real> rows(int64_t node) const {
    const Place& place = places_[node];
    Real* own = slots_[place.is_link].rows + place.slot * row_size_;
    return {has_gradient_ ? kept_.rows + place.kept * row_size_ : own, own, spans_[node].count};
  }

  PHYLOJAX_INLINE Scale<Layout> scale(int64_t node) const {
    return {levels_[node], slots_[places_[node].is_link].exponents + places_[node].slot};
  }

  // [row, class], by which the node was rescaled.
  Real* factors(int64_t node) const { return kept_.factors + places_[node].kept * kClasses; }

 private:
  static constexpr double kMostKept = 1 << 27;  // bytes

  struct Place {
    int64_t slot, kept, is_link;  // the first two count rows
  };
  struct Slotted {
    Real* rows;
    Exponents* exponents;
  };
  struct Kept {
    Real *rows, *factors;
  };

  Slotted slots(int64_t rows, Scratch& scratch) const {
    return {scratch.take<Real>(rows * row_size_), scratch.take<Exponents>(rows)};
  }
  Kept kept(int64_t rows, Scratch& scratch) const {
    return {scratch.take<Real>(rows * row_size_), scratch.take<Real>(rows * kClasses)};
  }

  const Span* spans_;
  Place* places_;  // [node]
  int64_t row_size_, nodes_, most_rows_, slot_rows_, kept_rows_ = 0, linked_rows_ = 0;
  bool has_gradient_, keeps_all_;
  Slotted slots_[2], linked_;  // a thread's own, and the links of the selected pass; all the links
  Kept all_kept_{}, kept_;
  Level *all_levels_, *levels_;
};

}  // namespace phylojax
