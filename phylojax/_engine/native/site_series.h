// P x for any rates, without P: the series of exponential.h, as the sum of w(m) R^m x.
#pragma once

#include "exponential.h"
#include "site_rows.h"
#include "task.h"

namespace phylojax {

template <int64_t kStates>
class SiteSeries {
  using Rows = SiteRows<kStates>;

 public:
  static constexpr int kTogether = 2;  // classes. They all take as many terms as the fastest

  SiteSeries(const Task& task, const double* rates, Scratch& scratch)
      : task_(task), rows_(task.n.states), scratch_(scratch) {
    std::tie(jump_, speed_) = rows_.generator(rates, scratch);
    const int64_t size = rows_.states * rows_.width;
    for (int64_t k = 0; k < size; k += kLanes) Rows::at(jump_, k) /= speed_;
    for (int64_t i = 0; i < rows_.states; ++i) jump_[i * rows_.width + i] += 1;
    transposed_ = rows_.transposed(jump_, scratch);
    by_jump_ = task.gradient && task.gradient->rates ? scratch.zeros<double>(size) : nullptr;
    of_symbols_ = scratch.zeros<Powers>(task.n.symbols);
    terms_ = scratch.take<double>(kTogether * kLongest * rows_.width);
  }

  bool is_sound() const { return is_sound_; }
  double speed() const { return speed_; }

  // Takes the rows from the lower end of the branch to the upper. A tip's are set by its symbol.
  void up(Passage& branch, double* rows) {
    const int64_t width = rows_.width, stride = branch.count * width;
    double weights[kTogether], totals[kTogether];
    for (int c = 0; c < branch.count; ++c) {
      weights[c] = totals[c] = 1;
      if (branch.symbol >= 0) rows_.set(rows + c * width, 1, power_of_symbol(branch.symbol, 0));
    }
    if (branch.symbol < 0) std::copy_n(rows, stride, terms_);
    bool matters = true;
    while (matters && branch.last + 1 < kLongest) {
      double* next = terms_ + ++branch.last * stride;
      if (branch.symbol < 0)
        rows_.template times<false>(next - stride, branch.count, transposed_, next);
      matters = false;
      for (int c = 0; c < branch.count; ++c) {
        totals[c] += weights[c] *= branch.times[c] * speed_ * kInverses[branch.last];
        const double* power =
            branch.symbol < 0 ? next + c * width : power_of_symbol(branch.symbol, branch.last);
        matters |= add_term(weights[c], power, rows + c * width);
      }
    }
    is_sound_ &= !matters;
    for (int c = 0; c < branch.count; ++c)
      rows_.set(rows + c * width, 1 / totals[c], rows + c * width);
    if (!task_.gradient || branch.symbol >= 0) return;
    const int64_t size = (by_jump_ ? std::max(branch.last, 2) : 2) * stride;
    std::copy_n(terms_, size, branch.kept = scratch_.take<double>(size));
  }

  // Takes the adjoints the other way, unless the branch ends in a tip.
  void down(const Passage& branch, double* adjoints, double* by_times) {
    const int64_t width = rows_.width, stride = branch.count * width;
    for (int c = 0; c < branch.count; ++c) {
      double weights[kLongest];
      weigh(branch.times[c] * speed_, branch.last, weights);
      if (branch.symbol >= 0) by_times[c] += reverse_tip(branch, weights, adjoints + c * width);
      for (int m = 0; branch.symbol < 0 && m <= branch.last; ++m)
        rows_.set(terms_ + m * stride + c * width, weights[m], adjoints + c * width);
    }
    if (branch.symbol >= 0) return;
    reverse_powers(branch.kept, terms_, branch.count, branch.last);
    std::copy_n(terms_, stride, adjoints);
    for (int c = 0; c < branch.count; ++c) {
      const double *own = adjoints + c * width, *x = branch.kept + c * width;
      by_times[c] += speed_ * sum_of_lanes(rows_.dot(own, x + stride) - rows_.dot(own, x));
    }
  }

  void finish(double* by_rates) {
    for (const Powers* own = of_symbols_; own < of_symbols_ + task_.n.symbols; ++own) {
      if (!own->summed) continue;
      std::fill_n(own->adjoints, rows_.width, 0.0);
      reverse_powers(own->rows, own->adjoints, 1, own->summed);
    }
    rows_.add_to_rates(by_jump_, 1 / speed_, by_rates);
  }

 private:
  static constexpr int kLongest = 256;  // series
  static constexpr auto kInverses = reciprocals<kLongest>();

  // R^m times the row of a symbol, and the gradient by that. All tips that show it share them.
  struct Powers {
    double *rows, *adjoints;
    int known, summed;
  };

  PHYLOJAX_INLINE const double* power_of_symbol(int32_t symbol, int m) {
    const int64_t width = rows_.width, size = kLongest * width;
    Powers& own = of_symbols_[symbol];
    if (!own.rows) {
      own = {scratch_.take<double>(size), scratch_.take<double>(size), 0, 0};
      std::fill_n(own.rows, width, 0.0);
      std::copy_n(task_.plan.table + symbol * rows_.states, rows_.states, own.rows);
    }
    for (double* last = own.rows + own.known * width; own.known < m; ++own.known, last += width)
      rows_.template times<false>(last, 1, transposed_, last + width);
    return own.rows + m * width;
  }

  // Adds a term to a sum, and tells whether it mattered in any entry. If not, no later one does.
  PHYLOJAX_INLINE bool add_term(double weight, const double* power, double* sum) const {
    Integers<Vector> matters{};
    rows_.each_vector([&](int64_t k) {
      const Vector term = weight * Rows::at(power, k);
      matters |= term > kNegligible * (Rows::at(sum, k) += term);
    });
    return fold_lanes(matters, [](auto a, auto b) { return a | b; });
  }

  static void weigh(double jumps, int last, double* weights) {
    double total = weights[0] = 1;
    for (int m = 1; m <= last; ++m) total += weights[m] = weights[m - 1] * (jumps * kInverses[m]);
    total = 1 / total;
    for (int m = 0; m <= last; ++m) weights[m] *= total;
  }

  // Returns the derivative by the time.
  double reverse_tip(const Passage& branch, const double* weights, const double* adjoint) {
    Powers& own = of_symbols_[branch.symbol];
    Vector slope = -weights[0] * rows_.dot(adjoint, own.rows);
    for (int m = 1; m <= branch.last; ++m) {
      slope += (weights[m - 1] - weights[m]) * rows_.dot(adjoint, own.rows + m * rows_.width);
      if (!by_jump_) continue;
      double* sum = own.adjoints + m * rows_.width;
      if (m > own.summed) std::fill_n(sum, rows_.width, 0.0), own.summed = m;
      rows_.each_vector([&](int64_t k) { Rows::at(sum, k) += weights[m] * Rows::at(adjoint, k); });
    }
    return speed_ * sum_of_lanes(slope);
  }

  // To the adjoint of each R^m x, this adds R' times that of the next.
  void reverse_powers(const double* powers, double* adjoints, int count, int last) const {
    const int64_t stride = count * rows_.width;
    for (int m = last; m > 0; --m)
      rows_.template times<true>(adjoints + m * stride, count, jump_, adjoints + (m - 1) * stride);
    if (by_jump_) rows_.add_outer(adjoints + stride, powers, last * count, by_jump_);
  }

  const Task& task_;
  const Rows rows_;
  Scratch& scratch_;
  double speed_, *jump_, *transposed_, *by_jump_;
  Powers* of_symbols_;
  double* terms_;  // [term, class, state]
  bool is_sound_ = true;
};

}  // namespace phylojax
