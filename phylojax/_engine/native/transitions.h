// The transition matrix of any branch in any pass, and the gradient that flows back through it.
#pragma once

#include <new>

#include "exponential.h"
#include "layout.h"

namespace phylojax {

template <class Layout>
class Transitions {
  using Real = typename Layout::Real;
  using Squares = typename Layout::Squares;
  using Cell = typename Squares::Cell;
  using Unit = typename Squares::Unit;
  static constexpr bool kHasTangents = Layout::kHasTangents;
  using Series = Exponential<Squares, kHasTangents>;
  static constexpr int kClasses = Layout::kClasses;

 public:
  using Sums = typename Series::Sums;

  // `gradient` is null when only values are wanted. If `keeps_all`, the reverse sweep comes back to
  // every pass, and otherwise to the last alone.
  PHYLOJAX_APART Transitions(const Layout& layout, const Sizes& n, const Plan& plan,
                             Parameters<const double> parameters, Scratch& scratch,
                             const Parameters<const double>* direction = nullptr,
                             const Parameters<double>* gradient = nullptr, bool keeps_all = true)
      : squares_(n.states),
        n_(n),
        plan_(plan),
        parameters_(parameters),
        direction_(direction),
        gradient_(gradient),
        keeps_all_(keeps_all) {
    const int64_t passes = passes_of<Layout>(n), share = n.classes / n.components;
    passes_per_set_ = n.components == 1 ? passes : share % kClasses == 0 ? share / kClasses : 1;
    count_ = passes / passes_per_set_ * n.labels;
    exponentials_ = scratch.take<Series>(count_);
    for (int64_t k = 0; k < count_; ++k) {
      const auto offsets = rate_offsets(k);
      auto rate = [&](bool is_tangent, int64_t i, int64_t j) {
        if (i >= n.states || j >= n.states) return Cell{};
        const double* rates = is_tangent ? direction->rates : parameters.rates;
        return by_lane<Cell>([&](int c) { return rates[offsets[c] + i * n.states + j]; });
      };
      new (exponentials_ + k) Series(squares_, rate, scratch);
    }
    sums_ = new_sums(count_, scratch);
    matrix_size_ = layout.matrix_size;
    const double kept = (keeps_all ? passes : 1.0) * n.branches;
    kept_ = gradient && kept * matrix_size_ * sizeof(Real) <= kMostKept ? kept : 0;
    if (kept_ && keeps_all) matrices_ = scratch.take<Real>(kept_ * matrix_size_);
  }

  // Each thread that works on the block has a copy, and calls this first. If there are several,
  // they must be copies of one that is prepared.
  PHYLOJAX_APART void take_own_memory(const Layout& layout, Scratch& scratch) {
    layout_ = &layout;
    const int64_t size = (1 + kHasTangents) * half();
    square_ = scratch.zeros<Cell>(4 * size);
    Series* shared = std::exchange(exponentials_, scratch.take<Series>(count_));
    for (int64_t k = 0; k < count_; ++k)
      (new (exponentials_ + k) Series(shared[k]))->work_in(square_ + size);
    if (!kept_ || !keeps_all_)
      matrices_ = scratch.take<Real>(std::max<int64_t>(kept_, 1) * matrix_size_);
  }

  PHYLOJAX_APART void prepare() {
    for (int64_t k = 0; k < count_; ++k) {
      auto each_time = [&](auto visit) {
        for (int64_t pass = 0; pass < passes_per_set_; ++pass) {
          first_class_ = (k / n_.labels * passes_per_set_ + pass) * kClasses;
          for (int64_t branch = 0; branch < n_.branches; ++branch) {
            if (plan_.labels[branch] == k % n_.labels) visit(time(branch));
          }
        }
      };
      exponentials_[k].prepare(each_time, square_);
    }
  }

  PHYLOJAX_APART Sums* new_sums(int64_t count, Scratch& scratch) const {
    Sums* sums = scratch.zeros<Sums>(count);
    for (int64_t k = 0; gradient_ && gradient_->rates && k < count; ++k)
      sums[k] = exponentials_->new_sums(scratch);
    return sums;
  }

  // Classes that do not count add nothing to the gradient. That by the rates may go to other sums,
  // one for each label, which `add` takes later.
  PHYLOJAX_APART void select(int64_t pass, std::array<bool, kClasses> counts,
                             Sums* sums = nullptr) {
    pass_ = keeps_all_ ? pass : 0;
    first_class_ = pass * kClasses;
    selected_ = exponentials_ + first_of(pass);
    selected_sums_ = sums ? sums : sums_ + first_of(pass);
    counts_ = by_lane<Cell>([&](int c) { return counts[c]; });
    all_count_ = std::count(counts.begin(), counts.end(), true) == kClasses;
  }

  void add(int64_t pass, const Sums* sums) {
    for (int64_t k = 0; k < n_.labels; ++k) exponentials_->add(sums[k], sums_[first_of(pass) + k]);
  }

  // The branch's matrix, in the layout's form. Without a branch, it is one that means nothing.
  PHYLOJAX_INLINE const Real* make(int64_t branch) {
    growth_ = 1;
    if (branch < 0) return matrices_;
    if (parameters_.matrices) {
      read(branch);
    } else {
      selected_[plan_.labels[branch]].matrix(time(branch), square_);
    }
    layout_->take(square_, is_flipped(branch), place(branch));
    return place(branch);
  }

  // The largest sum of a row of the last matrix. One that is given may exceed 1.
  double growth() const { return growth_; }

  // The logarithm of a branch's matrix.
  const Real* generator(int64_t branch) {
    selected_[plan_.labels[branch]].generator(time(branch).value, square_);
    layout_->take(square_, plan_.flipped[branch], place(branch));
    return place(branch);
  }

  PHYLOJAX_APART const Real* recall(int64_t branch) {
    return kept_ && branch >= 0 ? place(branch) : make(branch);
  }

  void reverse(int64_t branch, const Real* by_matrix) {
    layout_->give(by_matrix, is_flipped(branch), square_);
    for (int64_t k = 0; !all_count_ && k < (1 + kHasTangents) * half(); ++k) {
      square_[k] = counts_ > 0 ? square_[k] : Cell{};
    }
    if (parameters_.matrices) return add_to_gradient(branch);
    const int32_t label = plan_.labels[branch];
    const Cell slope = selected_[label].reverse(time(branch), square_, selected_sums_[label]);
    for (int c = 0; c < kClasses && first_class_ + c < n_.classes; ++c) {
      gradient_->times[branch * n_.classes + first_class_ + c] += lane(slope, c);
    }
  }

  PHYLOJAX_APART void finish() {
    for (int64_t k = 0; k < count_; ++k) {
      const auto offsets = rate_offsets(k);
      exponentials_[k].finish(sums_[k], [&](int64_t i, int64_t j, Cell slope) {
        if (i >= n_.states || j >= n_.states) return;
        for (int c = 0; c < kClasses; ++c) {
          gradient_->rates[offsets[c] + i * n_.states + j] += lane(slope, c);
        }
      });
    }
  }

 private:
  static constexpr double kRounding = 1e4 * std::numeric_limits<double>::epsilon();
  static constexpr double kMostKept = 1 << 24;  // bytes of matrices, for the reverse sweep

  int64_t half() const { return squares_.states * squares_.width; }
  int64_t first_of(int64_t pass) const { return pass / passes_per_set_ * n_.labels; }

  Real* place(int64_t branch) const {
    return matrices_ + (kept_ ? pass_ * n_.branches + branch : 0) * matrix_size_;
  }

  // Spare lanes of the last pass repeat the last class. Their adjoints are zero.
  int64_t clamp(int64_t c) const { return std::min(c, n_.classes - 1); }

  int64_t given_at(int64_t branch, int c) const {
    return (branch * n_.classes + clamp(first_class_ + c)) * n_.states * n_.states;
  }

  // Squares are stored transposed, but a given matrix is copied as it is.
  bool is_flipped(int64_t branch) const { return plan_.flipped[branch] != !!parameters_.matrices; }

  // Rounding may have left an entry just below zero. Any other that is invalid spoils them all.
  PHYLOJAX_APART void read(int64_t branch) {
    const int64_t states = n_.states, units = squares_.width * sizeof(Cell) / sizeof(Unit);
    std::array<const double*, kClasses> given;
    for (int c = 0; c < kClasses; ++c) given[c] = parameters_.matrices + given_at(branch, c);
    Cell most{}, all{};
    for (int64_t i = 0; i < states; ++i) {
      Cell* __restrict row = square_ + i * squares_.width;
      for (int64_t j = 0; j < states; ++j)
        row[j] = by_lane<Cell>([&](int c) { return given[c][i * states + j]; });
      for (int64_t j = 0; kHasTangents && j < states; ++j) {
        row[half() + j] = by_lane<Cell>(
            [&](int c) { return direction_->matrices[given_at(branch, c) + i * states + j]; });
      }
      Unit sum{}, *own = reinterpret_cast<Unit*>(row);
      for (int64_t k = 0; k < units; ++k)
        sum += own[k] = own[k] < -kRounding ? splat<Unit>(kNaN) : larger(Unit{}, own[k]);
      most = larger(most, Squares::total(sum)), all += Squares::total(sum);
    }
    for (int c = 0; c < kClasses; ++c) {
      growth_ = larger<double>(growth_, lane(most, c));
      for (int64_t k = 0; !(lane(all, c) < kInfinity) && k < states * states; ++k)
        square_[k / states * squares_.width + k % states] = splat<Cell>(kNaN);
    }
  }

  void add_to_gradient(int64_t branch) const {
    const int64_t states = n_.states;
    const Cell* last = square_ + kHasTangents * half();
    for (int c = 0; c < kClasses && first_class_ + c < n_.classes; ++c) {
      double* __restrict out = gradient_->matrices + given_at(branch, c);
      for (int64_t i = 0; i < states; ++i, out += states) {
        for (int64_t j = 0; j < states; ++j) out[j] += lane(last[i * squares_.width + j], c);
      }
    }
  }

  PHYLOJAX_INLINE typename Series::Time time(int64_t branch) const {
    auto among = [&](const double* times) PHYLOJAX_LAMBDA {
      times += branch * n_.classes;
      if (first_class_ + kClasses <= n_.classes) return load<Cell>(times + first_class_);
      return by_lane<Cell>([&](int c) { return times[clamp(first_class_ + c)]; });
    };
    return {among(parameters_.times), kHasTangents ? among(direction_->times) : Cell{}};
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

  const Layout* layout_ = nullptr;
  const Squares squares_;
  const Sizes& n_;
  const Plan& plan_;
  Parameters<const double> parameters_;
  const Parameters<const double>* direction_;
  const Parameters<double>* gradient_;
  // Passes that use the same rate matrices share a set of exponentials, one for each label.
  Series *exponentials_, *selected_ = nullptr;
  Sums *sums_, *selected_sums_ = nullptr;
  int64_t passes_per_set_, count_, matrix_size_, kept_, pass_ = 0, first_class_ = 0;
  Cell *square_ = nullptr, counts_{};
  Real* matrices_ = nullptr;
  double growth_ = 1;
  bool keeps_all_, all_count_ = true;
};

}  // namespace phylojax
