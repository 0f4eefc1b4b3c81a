// The transition matrix of any branch in any pass, and the gradient that flows back through it.
#pragma once

#include <new>

#include "exponential.h"

namespace phylojax {

template <class Layout>
class Transitions {
  using Cell = typename Layout::Cell;
  static constexpr int kClasses = Layout::kClasses;

 public:
  // `gradient` is null when only values are wanted.
  Transitions(const Layout& layout, const Sizes& n, const int32_t* labels,
              Parameters<const double> parameters, const Parameters<double>* gradient,
              Scratch& scratch)
      : n_(n), labels_(labels), parameters_(parameters), gradient_(gradient) {
    const int64_t passes = (n.classes + kClasses - 1) / kClasses, share = n.classes / n.components;
    passes_per_set_ = n.components == 1 ? passes : share % kClasses == 0 ? share / kClasses : 1;
    count_ = passes / passes_per_set_ * n.labels;
    exponentials_ = scratch.take<Exponential<Layout>>(count_);
    Cell* work = scratch.zeros<Cell>(3 * layout.states * layout.width);
    for (int64_t k = 0; k < count_; ++k) {
      const auto offsets = rate_offsets(k);
      auto rate = [&](int64_t i, int64_t j) {
        if (i >= n.states || j >= n.states) return Cell{};
        return by_lane<Cell>(
            [&](int c) { return parameters.rates[offsets[c] + i * n.states + j]; });
      };
      new (exponentials_ + k) Exponential<Layout>(layout, rate, gradient, work, scratch);
    }
  }

  void select(int64_t pass) {
    first_class_ = pass * kClasses;
    selected_ = exponentials_ + pass / passes_per_set_ * n_.labels;
  }

  void matrix(int64_t branch, Cell* out) { selected_[labels_[branch]].matrix(time(branch), out); }

  void reverse(int64_t branch, Cell* by_matrix) {
    const Cell slope = selected_[labels_[branch]].reverse(time(branch), by_matrix);
    for (int c = 0; c < kClasses && first_class_ + c < n_.classes; ++c) {
      gradient_->times[branch * n_.classes + first_class_ + c] += lane(slope, c);
    }
  }

  void finish() {
    for (int64_t k = 0; k < count_; ++k) {
      const auto offsets = rate_offsets(k);
      exponentials_[k].finish([&](int64_t i, int64_t j, Cell slope) {
        if (i >= n_.states || j >= n_.states) return;
        for (int c = 0; c < kClasses; ++c) {
          gradient_->rates[offsets[c] + i * n_.states + j] += lane(slope, c);
        }
      });
    }
  }

 private:
  // Spare lanes of the last pass repeat the last class. Their adjoints are zero.
  int64_t clamp(int64_t c) const { return std::min(c, n_.classes - 1); }

  Cell time(int64_t branch) const {
    const double* times = parameters_.times + branch * n_.classes;
    if (first_class_ + kClasses <= n_.classes) return load<Cell>(times + first_class_);
    return by_lane<Cell>([&](int c) { return times[clamp(first_class_ + c)]; });
  }

  // Where the rate matrix of each lane of exponential k starts.
  std::array<int64_t, kClasses> rate_offsets(int64_t k) const {
    std::array<int64_t, kClasses> offsets;
    for (int c = 0; c < kClasses; ++c) {
      const int64_t index = clamp(k / n_.labels * passes_per_set_ * kClasses + c);
      const int64_t component = index / (n_.classes / n_.components);
      offsets[c] = (component * n_.labels + k % n_.labels) * n_.states * n_.states;
    }
    return offsets;
  }

  const Sizes& n_;
  const int32_t* labels_;
  Parameters<const double> parameters_;
  const Parameters<double>* gradient_;
  // Passes that use the same rate matrices share a set of exponentials, one for each label.
  Exponential<Layout>*exponentials_, *selected_ = nullptr;
  int64_t passes_per_set_, count_, first_class_ = 0;
};

}  // namespace phylojax
