// P(t) = exp(Q t) for many t, and its derivative, by uniformisation and squaring.
// ../jax/exponential.py is the same method in JAX, and explains it.
#pragma once

#include <array>
#include <cmath>

#include "scratch.h"
#include "squares.h"

namespace phylojax {

constexpr int kMostTerms = 23;

// kTerms[k] is the last power that the series needs when fewer than 2^-k jumps are expected. An
// entry three jumps from the diagonal is then right to 1e-15 relative. Beyond four states that is
// where the series starts from, and it grows until it has converged in every entry.
constexpr auto kTerms = [] {
  std::array<int8_t, 64> terms{};
  double jumps = 1;
  for (int8_t& last : terms) {
    last = 4;
    for (double omitted = jumps * jumps / 20; omitted > 1e-15; omitted *= jumps / (last + 1))
      ++last;
    jumps /= 2;
  }
  return terms;
}();
static_assert(kTerms[0] <= kMostTerms);

constexpr double kNegligible = 4e-12;
constexpr int kPlainSquarings = 10;  // before constants are taken out of a gradient's rows

constexpr auto kReciprocals = [] {
  std::array<double, kMostTerms + 1> reciprocals{};
  for (int m = 1; m <= kMostTerms; ++m) reciprocals[m] = 1.0 / m;
  return reciprocals;
}();

template <class Squares>
class Exponential {
  using Cell = typename Squares::Cell;
  using Unit = typename Squares::Unit;
  static constexpr int64_t kUnitCells = sizeof(Unit) / sizeof(Cell);

 public:
  // rate(i, j) is the rate from state i to state j. `work` is three matrices, zeroed and shared.
  template <class F>
  Exponential(const Squares& squares, F rate, bool reverse, Cell* work, Scratch& scratch)
      : squares_(squares),
        powers_(scratch.take<Cell>((kMostTerms + 1) * size())),
        sums_(reverse ? scratch.take<Cell>((kMostTerms + 1) * size()) : nullptr),
        work_(work) {
    std::fill_n(powers_, 2 * size(), Cell{});
    Cell* jump = power(1);
    speed_ = Cell{};
    for (int64_t i = 0; i < squares.states; ++i) {
      Cell leaving{};
      for (int64_t j = 0; j < squares.states; ++j) {
        if (j != i) leaving += jump[at(j, i)] = rate(i, j);
      }
      jump[at(i, i)] = -leaving;
      speed_ = larger(leaving, speed_);
    }
    speed_ = speed_ > 0 ? speed_ : splat<Cell>(1);
    for (int64_t k = 0; k < size(); ++k) jump[k] /= speed_;
    for (int64_t i = 0; i < squares.states; ++i)
      jump[at(i, i)] += powers_[at(i, i)] = splat<Cell>(1);
  }

  void matrix(Cell time, Cell* out) {
    Series series = plan(time);
    for (combine(series, out); !has_converged(series, out); combine(series, out)) {
      if (series.last < kMostTerms) {
        ++terms_[series.size];
      } else {
        longest_path_ = squares_.states - 1;
      }
      series = plan(time);
    }
    for (int i = 0; i < series.squarings; ++i) square(out);
  }

  // Q times `time`.
  void generator(Cell time, Cell* out) const {
    for (int64_t k = 0; k < size(); ++k) out[k] = (power(1)[k] - powers_[k]) * (speed_ * time);
  }

  // Takes the derivative by P(time), and spoils it. Returns the derivative by `time`, and keeps the
  // rest for `finish`.
  Cell reverse(Cell time, Cell* gradient) {
    const Series series = plan(time);
    Cell weights[kMostTerms + 1];
    weigh(series, weights);
    if (series.squarings) reverse_squarings(series, gradient);
    for (; summed_ < series.last; ++summed_) std::fill_n(sum(summed_ + 1), size(), Cell{});
    Unit slope{};
    in_strips([&](auto count, int64_t first) {
      slope += reverse_strip<decltype(count)::value>(series, weights, gradient, first);
    });
    return Squares::total(slope) * speed_ * series.shrink;
  }

  // Calls add(i, j, derivative) for each rate off the diagonal.
  template <class F>
  void finish(F add) {
    if (!summed_) return;
    Cell *transposed = work_, *by_jump = work_ + size();
    std::fill_n(by_jump, size(), Cell{});
    // For a power m, the derivative by R is the sum over a + b = m - 1 of R'^a @ sum(m) @ R'^b.
    // This is Horner's rule for it, from both sides.
    transpose(squares_.states, squares_.width, power(1), transposed);
    for (int m = summed_; m > 1; --m) {
      Cell* next = work_ + (by_jump == work_ + size() ? 2 : 1) * size();
      for (int64_t k = 0; k < size(); ++k) by_jump[k] += sum(m)[k];
      squares_.template multiply<false>(transposed, by_jump, next);
      squares_.template multiply<true>(sum(m), transposed, sum(m - 1));
      by_jump = next;
    }
    for (int64_t k = 0; k < size(); ++k) by_jump[k] += sum(1)[k];
    for (int64_t i = 0; i < squares_.states; ++i) {
      for (int64_t j = 0; j < squares_.states; ++j) {
        if (j != i) add(i, j, (by_jump[at(j, i)] - by_jump[at(i, i)]) / speed_);
      }
    }
  }

 private:
  // P(time * shrink) is the sum of Poisson(m; jumps) * power(m), for m up to `last`.
  struct Series {
    Cell jumps;
    int size, last, squarings;  // fewer than 2^-size jumps are expected
    double shrink;
  };

  int64_t size() const { return squares_.states * squares_.width; }
  int64_t at(int64_t row, int64_t column) const { return row * squares_.width + column; }
  Cell* power(int m) const { return powers_ + m * size(); }
  Cell* sum(int m) const { return sums_ + m * size(); }
  static Unit* units(Cell* cells) { return reinterpret_cast<Unit*>(cells); }

  PHYLOJAX_INLINE Series plan(Cell time) {
    Series series;
    Cell jumps = time * speed_;
    jumps = (jumps >= 0) & (jumps < 0x1p1000) ? jumps : splat<Cell>(kNaN);
    double most = 0x1p-60;
    for (int i = 0; i < Squares::kClasses; ++i) most = larger<double>(lane(jumps, i), most);
    const int above = static_cast<int>(Rescaling<double>(most + longest_path_).exponent) + 1;
    series.squarings = std::max(above, 0);
    series.size = std::max(-above, 0);
    series.last = terms_[series.size];
    series.shrink = reinterpret<double>(int64_t{1023 - series.squarings} << 52);
    series.jumps = jumps * series.shrink;
    for (; known_ < series.last; ++known_) {
      squares_.template multiply<false>(power(known_), power(1), power(known_ + 1));
    }
    return series;
  }

  // Whether some term is negligible in every entry, and with it all that follow: the first that
  // was left out if its power is at hand, or else the last. That then holds for fewer jumps too.
  bool has_converged(const Series& series, Cell* sum) {
    if constexpr (std::is_same_v<Squares, SmallSquares>) {
      return true;
    } else {
      if (longest_path_ || series.jumps <= checked_[series.size]) return true;
      const int term = std::min(series.last + 1, known_);
      double weight = 1 / kNegligible;
      for (int m = 1; m <= term; ++m) weight *= series.jumps * kReciprocals[m];
      Unit excess{};
      const Unit *entries = units(power(term)), *sums = units(sum);
      for (int64_t k = 0; k < size() / kUnitCells; ++k)
        excess = larger(weight * entries[k] - sums[k], excess);
      if (greatest_of_lanes(excess) > 0) return false;
      checked_[series.size] = series.jumps;
      return true;
    }
  }

  PHYLOJAX_INLINE static void weigh(const Series& series, Cell* weights) {
    Cell term = splat<Cell>(1), total = term;
    for (int m = 1; m <= series.last; ++m)
      total += weights[m] = term *= series.jumps * kReciprocals[m];
    weights[0] = 1 / total;
    for (int m = 1; m <= series.last; ++m) weights[m] *= weights[0];
  }

  // Cuts a matrix into strips that fit in registers, and calls visit(units in it, first unit).
  template <class F>
  PHYLOJAX_INLINE void in_strips(F visit) const {
    constexpr int kStrip = 8;
    const int64_t count = size() / kUnitCells;
    int64_t first = 0;
    for (; first + kStrip <= count; first += kStrip)
      visit(std::integral_constant<int, kStrip>{}, first);
    for (; first + 4 <= count; first += 4) visit(std::integral_constant<int, 4>{}, first);
    for (; first < count; ++first) visit(std::integral_constant<int, 1>{}, first);
  }

  PHYLOJAX_INLINE void combine(const Series& series, Cell* out) const {
    in_strips([&](auto count, int64_t first) {
      constexpr int kCount = decltype(count)::value;
      Unit sums[kCount];
      Cell total = splat<Cell>(1);
      PHYLOJAX_UNROLL
      for (int k = 0; k < kCount; ++k) sums[k] = units(power(series.last))[first + k];
      for (int m = series.last; m > 0; --m) {  // Horner's rule
        const Unit* from = units(power(m - 1)) + first;
        const Cell step = series.jumps * kReciprocals[m];
        total = total * step + 1;
        PHYLOJAX_UNROLL
        for (int k = 0; k < kCount; ++k) sums[k] = sums[k] * step + from[k];
      }
      const Cell scale = 1 / total;
      PHYLOJAX_UNROLL
      for (int k = 0; k < kCount; ++k) units(out)[first + k] = sums[k] * scale;
    });
  }

  template <int kCount>
  PHYLOJAX_INLINE Unit reverse_strip(const Series& series, const Cell* weights, Cell* gradient,
                                     int64_t first) const {
    Unit given[kCount], slopes[kCount], slope{};
    PHYLOJAX_UNROLL
    for (int k = 0; k < kCount; ++k) {
      given[k] = units(gradient)[first + k];
      slopes[k] = -weights[0] * units(powers_)[first + k];
    }
    for (int m = 1; m <= series.last; ++m) {
      const Cell weight = weights[m], change = weights[m - 1] - weight;
      const Unit* from = units(power(m)) + first;
      Unit* to = units(sum(m)) + first;
      PHYLOJAX_UNROLL
      for (int k = 0; k < kCount; ++k) {
        slopes[k] += change * from[k];
        to[k] += weight * given[k];
      }
    }
    PHYLOJAX_UNROLL
    for (int k = 0; k < kCount; ++k) slope += slopes[k] * given[k];
    return slope;
  }

  // Probabilities are made to sum to one again, or each squaring would double their error.
  void square(Cell* matrix) const {
    Cell* squared = work_;
    squares_.template multiply<false>(matrix, matrix, squared);
    const int64_t stride = squares_.width / kUnitCells, end = squares_.states * stride;
    for (int64_t column = 0; column < stride; ++column) {
      Unit total{};
      for (int64_t k = column; k < end; k += stride) total += units(squared)[k];
      const Unit factor = 1 / (total == 0 ? splat<Unit>(1) : total);
      for (int64_t k = column; k < end; k += stride) units(matrix)[k] = units(squared)[k] * factor;
    }
  }

  void reverse_squarings(const Series& series, Cell* gradient) const {
    Cell *transposed = work_, *matrix = work_ + size(), *next = work_ + 2 * size();
    combine(series, matrix);
    for (int i = 0; i < series.squarings; ++i) {
      if (i) square(matrix);
      transpose(squares_.states, squares_.width, matrix, transposed);
      squares_.template multiply<false>(transposed, gradient, next);
      squares_.template multiply<true>(gradient, transposed, next);
      for (int64_t row = 0; row < squares_.states; ++row) {
        for (int64_t j = 0; j < squares_.states; ++j)
          gradient[at(row, j)] = next[at(row, j)] - (i < kPlainSquarings ? Cell{} : next[at(j, j)]);
      }
    }
  }

  const Squares& squares_;
  Cell *powers_, *sums_, *work_;
  Cell speed_;
  std::array<int8_t, 64> terms_ = kTerms;
  std::array<double, 64> checked_{};  // the most jumps for which those have converged
  double longest_path_ = 0;           // between two states, if the series cannot span it
  int known_ = 1, summed_ = 0;        // how many powers and sums have been set
};

}  // namespace phylojax
