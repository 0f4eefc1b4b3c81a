// P x for reversible rates, as x + V (expm1(lambda t) * (W x)), where Q = V diag(lambda) W.
//
// Its rounding errors are relative to the greatest rate, and those of its gradient grow as two
// eigenvalues meet. So it is sound only if all rates are well above 0, and the eigenvalues apart.
#pragma once

#include <cmath>

#include "site_rows.h"
#include "task.h"

namespace phylojax {

// exp(x) - 1, for x from -700 to 0.
PHYLOJAX_INLINE Vector expm1_of(Vector x) {
  const Vector whole = x * 1.4426950408889634 + kIntegerShift - kIntegerShift;
  const Vector rest = x - whole * 0x1.62e42fee00000p-1 - whole * 0x1.a39ef35793c76p-33;
  Vector series{};
  double coefficient = 1 / 6227020800.0;  // 13!
  PHYLOJAX_UNROLL
  for (int k = 13; k > 0; coefficient *= k--) series = series * rest + coefficient;
  const Vector power = power_of_two(whole);
  return power * (series * rest) + (power - 1);
}

template <int64_t kStates>
class SiteEigensystem {
  using Rows = SiteRows<kStates>;

 public:
  static constexpr int kTogether = 4;  // classes

  SiteEigensystem(const Task& task, const double* rates, Scratch& scratch)
      : task_(task), rows_(task.n.states), scratch_(scratch) {
    const int64_t states = rows_.states, width = rows_.width;
    if (!std::all_of(rates + 1, rates + states, [](double rate) { return rate > 0; })) return;
    std::tie(left_, speed_) = rows_.generator(rates, scratch);
    double* roots = scratch.take<double>(states);  // of the stationary frequencies, on any scale
    for (int64_t i = 0; i < states; ++i) roots[i] = std::sqrt(left_[i] / left_[i * width]);
    values_ = scratch.zeros<double>(width);
    if (!symmetrise(roots) || !diagonalise()) return;
    right_transposed_ = scratch.zeros<double>(states * width);
    for (int64_t k = 0; k < states; ++k) {
      for (int64_t i = 0; i < states; ++i) {
        right_transposed_[k * width + i] = left_[k * width + i] / roots[i];
        left_[k * width + i] *= roots[i];
      }
    }
    left_transposed_ = rows_.transposed(left_, scratch);
    right_ = rows_.transposed(right_transposed_, scratch);
    work_ = scratch.take<double>(4 * kTogether * width);
    if (task.gradient && task.gradient->rates) sums_ = scratch.zeros<double>((states + 1) * width);
    is_sound_ = true;
  }

  bool is_sound() const { return is_sound_; }
  double speed() const { return speed_; }

  // It keeps W x, and then expm1(lambda t).
  void up(Passage& branch, double* rows) {
    const int64_t width = rows_.width, stride = branch.count * width;
    double* own = branch.kept = task_.gradient ? scratch_.take<double>(2 * stride) : work_ + stride;
    if (branch.symbol < 0) {
      rows_.template times<false>(rows, branch.count, left_transposed_, own);
    } else {
      const double* known = of_symbol(branch.symbol);
      for (int64_t at = 0; at < stride; at += width)
        rows_.set(rows + at, 1, known), rows_.set(own + at, 1, known + width);
    }
    each_vector(branch, [&](int c, int64_t k, int64_t at) {
      const Vector growth = expm1_of(Rows::at(values_, k) * branch.times[c]);
      Rows::at(work_, at) = (Rows::at(own, stride + at) = growth) * Rows::at(own, at);
    });
    rows_.template times<true>(work_, branch.count, right_transposed_, rows);
  }

  // The derivative of P by Q, in the eigenbasis, is a divided difference of exp(lambda t). Its
  // numerators are summed here, and its diagonal in the last row of the sums.
  void down(const Passage& branch, double* adjoints, double* by_times) {
    const int64_t stride = branch.count * rows_.width;
    double *grown = work_, *turned = grown + stride, *below = turned + stride;
    rows_.template times<false>(adjoints, branch.count, right_, turned);
    Vector slopes[kTogether] = {};
    each_vector(branch, [&](int c, int64_t k, int64_t at) {
      const Vector y = Rows::at(branch.kept, at), growth = Rows::at(branch.kept, stride + at);
      const Vector both = Rows::at(turned, at) * y * (growth + 1);
      slopes[c] += both * Rows::at(values_, k);
      Rows::at(grown, at) = growth * Rows::at(turned, at);
      if (!sums_) return;
      Rows::at(below, at) = y, Rows::at(below, stride + at) = -growth * y;
      Rows::at(sums_, rows_.states * rows_.width + k) += both * branch.times[c];
    });
    for (int c = 0; c < branch.count; ++c) by_times[c] += sum_of_lanes(slopes[c]);
    if (branch.symbol < 0) rows_.template times<true>(grown, branch.count, left_, adjoints);
    if (sums_) rows_.add_outer(grown, below, 2 * branch.count, sums_);
  }

  void finish(double* by_rates) {
    const int64_t states = rows_.states, width = rows_.width;
    for (int64_t k = 0; k < states; ++k) {
      double* own = sums_ + k * width;
      for (int64_t l = 0; l < states; ++l) own[l] /= values_[k] - values_[l];
      own[k] = sums_[states * width + k];
    }
    double* half = scratch_.take<double>(states * width);
    rows_.template times<false>(sums_, states, right_transposed_, half);
    rows_.template times<false>(left_transposed_, states, half, sums_);
    rows_.add_to_rates(sums_, 1, by_rates);
  }

 private:
  static constexpr double kLeastRate = 1e-6, kLeastGap = 1e-4;  // relative to the greatest rate
  static constexpr double kShift = 3;  // which makes the eigenvalues positive, and of like size

  // Calls visit(class, place in a row, place among the rows).
  template <class F>
  PHYLOJAX_INLINE void each_vector(const Passage& branch, F visit) const {
    for (int c = 0; c < branch.count; ++c)
      rows_.each_vector([&](int64_t k) PHYLOJAX_LAMBDA { visit(c, k, c * rows_.width + k); });
  }

  // Makes the generator symmetric and positive definite, if it is reversible.
  bool symmetrise(const double* roots) const {
    for (int64_t i = 0; i < rows_.states; ++i) {
      double* row = left_ + i * rows_.width;
      row[i] = row[i] / speed_ + kShift;
      for (int64_t j = 0; j < i; ++j) {
        double& mirror = left_[j * rows_.width + i];
        const double ratio = roots[i] / roots[j], own = row[j] * ratio;
        if (!(std::abs(own - mirror / ratio) < 1e-14 * own && own > kLeastRate * speed_))
          return false;
        row[j] = mirror = own / speed_;
      }
    }
    return true;
  }

  // Jacobi's one-sided method: rotates pairs of rows until they are orthogonal, and so
  // eigenvectors. Neighbouring pairs have no row in common, so that their long chains of arithmetic
  // overlap.
  bool diagonalise() const {
    const int64_t states = rows_.states, width = rows_.width;
    double* squares = values_;
    for (double worst = 1, sweeps = 0; worst > 1e-10; ++sweeps) {
      if (sweeps > 20) return false;
      worst = 0;
      for (int64_t k = 0; k < states; ++k) squares[k] = square_of(k);
      for (int64_t sum = 1; sum < 2 * states - 2; ++sum) {
        const int64_t first = std::max<int64_t>(sum - states + 1, 0), end = (sum + 1) / 2;
        double tangents[padded<double>(kStates)], cosines[padded<double>(kStates)];
        for (int64_t i = first; i < end; ++i) {
          const double product =
              sum_of_lanes(rows_.dot(left_ + i * width, left_ + (sum - i) * width));
          const double gap = (squares[sum - i] - squares[i]) / 2;
          const double size = __builtin_sqrt(gap * gap + product * product + 1e-200);
          const double tangent = tangents[i] = product / (gap + std::copysign(size, gap));
          cosines[i] = 1 / __builtin_sqrt(1 + tangent * tangent);
          squares[i] -= tangent * product, squares[sum - i] += tangent * product;
          worst = larger(worst, std::abs(product));
        }
        for (int64_t i = first; i < end; ++i) {
          double *a = left_ + i * width, *b = left_ + (sum - i) * width;
          const double cosine = cosines[i], sine = cosine * tangents[i];
          rows_.each_vector([&](int64_t k) {
            const Vector x = Rows::at(a, k), y = Rows::at(b, k);
            Rows::at(a, k) = cosine * x - sine * y, Rows::at(b, k) = sine * x + cosine * y;
          });
        }
      }
    }
    for (int64_t k = 0; k < states; ++k) {
      const double length = std::sqrt(square_of(k));
      rows_.set(left_ + k * width, 1 / length, left_ + k * width);
      values_[k] = (length - kShift) * speed_;
      auto is_near = [&](double other) {
        return !(std::abs(other - values_[k]) > kLeastGap * speed_);
      };
      if (std::any_of(values_, values_ + k, is_near)) return false;
    }
    *std::max_element(values_, values_ + states) = 0;
    return true;
  }

  double square_of(int64_t k) const {
    return sum_of_lanes(rows_.dot(left_ + k * rows_.width, left_ + k * rows_.width));
  }

  // The symbol's row x, and then W x.
  const double* of_symbol(int32_t symbol) {
    if (!of_symbols_) of_symbols_ = scratch_.zeros<double*>(task_.n.symbols);
    double*& own = of_symbols_[symbol];
    if (own) return own;
    own = scratch_.zeros<double>(2 * rows_.width);
    std::copy_n(task_.plan.table + symbol * rows_.states, rows_.states, own);
    rows_.template times<false>(own, 1, left_transposed_, own + rows_.width);
    return own;
  }

  const Task& task_;
  const Rows rows_;
  Scratch& scratch_;
  double speed_ = 0, *values_ = nullptr, *work_ = nullptr, *sums_ = nullptr;
  double *left_ = nullptr, *left_transposed_ = nullptr;    // W
  double *right_ = nullptr, *right_transposed_ = nullptr;  // V
  double** of_symbols_ = nullptr;
  bool is_sound_ = false;
};

}  // namespace phylojax
