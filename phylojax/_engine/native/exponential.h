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

// Up to four states, if no entry of R off its diagonal is below this, fewer terms do as well.
constexpr double kDense = 0x1p-7;
constexpr auto kDenseTerms = [] {
  std::array<int8_t, 64> terms{};
  double jumps = 1;
  for (int8_t& last : terms) {
    last = 2;
    for (double omitted = jumps * jumps / 6; omitted > 1e-14 * kDense;
         omitted *= jumps / (last + 1))
      ++last;
    jumps /= 2;
  }
  return terms;
}();

constexpr double kNegligible = 4e-12;
constexpr int kPlainSquarings = 10;  // before constants are taken out of a gradient's rows

template <int kCount>
constexpr auto reciprocals() {
  std::array<double, kCount> all{};
  for (int m = 1; m < kCount; ++m) all[m] = 1.0 / m;
  return all;
}

constexpr auto kReciprocals = reciprocals<kMostTerms + 1>();

// With tangents, each matrix is followed by its derivative along a change of the rates and the
// time, and the gradients that come out are such derivatives too.
template <class Squares, bool kHasTangents>
class Exponential {
  using Cell = typename Squares::Cell;
  using Unit = typename Squares::Unit;
  static constexpr int64_t kUnitCells = sizeof(Unit) / sizeof(Cell), kHalves = 1 + kHasTangents;

 public:
  struct Time {
    Cell value, change;
  };

  // The gradient by each power, as far as it has been set. Without cells, it is not wanted.
  struct Sums {
    Cell* cells = nullptr;
    int count = 0;
  };

  // rate(half, i, j) is the rate from state i to state j, or in the second half its tangent.
  template <class F>
  PHYLOJAX_APART Exponential(const Squares& squares, F rate, Scratch& scratch)
      : squares_(squares), powers_(scratch.take<Cell>((kMostTerms + kHalves) * size())) {
    std::fill_n(powers_, 2 * size(), Cell{});
    speed_ = Cell{};
    for (int own = 0; own < kHalves; ++own) {
      Cell* jump = power(1) + own * half();
      for (int64_t i = 0; i < squares.states; ++i) {
        Cell leaving{};
        for (int64_t j = 0; j < squares.states; ++j) {
          if (j != i) leaving += jump[at(j, i)] = rate(own, i, j);
        }
        jump[at(i, i)] = -leaving;
        if (own == 0) speed_ = larger(leaving, speed_);
      }
    }
    speed_ = speed_ > 0 ? speed_ : splat<Cell>(1);
    for (int64_t k = 0; k < size(); ++k) power(1)[k] /= speed_;
    for (int64_t i = 0; i < squares.states; ++i)
      power(1)[at(i, i)] += powers_[at(i, i)] = splat<Cell>(1);
    if constexpr (kIsSmall && !kHasTangents) {
      Cell least = splat<Cell>(1);
      for (int k = 0; k < 16; ++k) least = k % 5 ? smaller(least, power(1)[k]) : least;
      if (least_of_lanes(least) >= kDense) terms_ = kDenseTerms;
    }
    if (kIsSmall) know_powers(terms_[0]);
  }

  // `work` is three matrices, zeroed, that no other thread uses.
  void work_in(Cell* work) { work_ = work; }

  Sums new_sums(Scratch& scratch) const { return {scratch.take<Cell>(kMostTerms * size())}; }

  PHYLOJAX_KERNEL void matrix(Time time, Cell* out) {
    Series series = plan(time);
    while (combine(series, powers_, out), !has_converged(series, out)) {
      if (series.last < kMostTerms) {
        ++terms_[series.size];
      } else {
        longest_path_ = squares_.states - 1;
      }
      series = plan(time);
    }
    add_tangent(series, out);
    for (int i = 0; i < series.squarings; ++i) square(out);
  }

  // Finds all the terms and powers that these times need, so that threads can share copies.
  template <class F>
  void prepare(F each_time, Cell* spare) {
    if constexpr (!kIsSmall) {
      std::array<std::pair<double, double>, 64> longest{};  // jumps and time, by size
      each_time([&](Time time) {
        const Series series = plan(time);
        longest[series.size] = std::max(longest[series.size], {series.jumps, time.value});
      });
      for (const auto& [jumps, time] : longest) {
        if (jumps > 0) matrix({time, 0}, spare);
      }
    }
  }

  // Q times `time`.
  void generator(Cell time, Cell* out) const {
    for (int64_t k = 0; k < size(); ++k) out[k] = (power(1)[k] - powers_[k]) * (speed_ * time);
  }

  // Takes the derivative by P(time), and spoils it. Returns the derivative by `time`, and adds the
  // rest to the sums.
  PHYLOJAX_APART Cell reverse(Time time, Cell* gradient, Sums& sums) {
    const Series series = plan(time);
    Cell weights[kMostTerms + 1];
    weigh(series, weights);
    if (series.squarings) reverse_squarings(series, gradient);
    if (sums.cells) extend(sums, series.last);
    Cell* last = gradient + size() - half();
    Unit slope = reverse_series(series, weights, gradient, sums.cells, last, powers_);
    if constexpr (kHasTangents) {
      Cell* changes = sums.cells ? sums.cells + half() : nullptr;
      slope += reverse_series(series, weights, last, changes, gradient, powers_ + half());
      for (int m = series.last; m >= 0; --m)
        weights[m] = ((m ? weights[m - 1] : Cell{}) - weights[m]) * series.change;
      slope += reverse_series(series, weights, gradient, changes, gradient, powers_);
    }
    return Squares::total(slope) * speed_ * series.shrink;
  }

  PHYLOJAX_APART void add(const Sums& more, Sums& sums) const {
    extend(sums, more.count);
    for (int64_t k = 0; k < more.count * size(); ++k) sums.cells[k] += more.cells[k];
  }

  // Calls add(i, j, derivative) for each rate off the diagonal.
  template <class F>
  void finish(const Sums& sums, F add) {
    if (!sums.count) return;
    auto sum = [&](int m) { return sums.cells + (m - 1) * size(); };
    Cell *transposed = work_, *by_jump = work_ + size();
    std::fill_n(by_jump, size(), Cell{});
    // For a power m, the derivative by R is the sum over a + b = m - 1 of R'^a @ sum(m) @ R'^b.
    // This is Horner's rule for it, from both sides.
    transpose_into(power(1), transposed);
    for (int m = sums.count; m > 1; --m) {
      Cell* next = work_ + (by_jump == work_ + size() ? 2 : 1) * size();
      for (int64_t k = 0; k < size(); ++k) by_jump[k] += sum(m)[k];
      multiply<false>(transposed, by_jump, next);
      multiply<true>(sum(m), transposed, sum(m - 1));
      by_jump = next;
    }
    for (int64_t k = 0; k < size(); ++k) by_jump[k] += sum(1)[k];
    by_jump += size() - half();
    for (int64_t i = 0; i < squares_.states; ++i) {
      for (int64_t j = 0; j < squares_.states; ++j) {
        if (j != i) add(i, j, (by_jump[at(j, i)] - by_jump[at(i, i)]) / speed_);
      }
    }
  }

 private:
  static constexpr bool kIsSmall = std::is_same_v<Squares, SmallSquares>;

  // P(time * shrink) is the sum of Poisson(m; jumps) * power(m), for m up to `last`.
  struct Series {
    Cell jumps, change;
    int size, last, squarings;  // fewer than 2^-size jumps are expected
    double shrink;
  };

  int64_t half() const { return squares_.states * squares_.width; }
  int64_t size() const { return kHalves * half(); }
  int64_t at(int64_t row, int64_t column) const { return row * squares_.width + column; }
  Cell* power(int m) const { return powers_ + m * size(); }
  static Unit* units(Cell* cells) { return reinterpret_cast<Unit*>(cells); }

  template <bool kAdd>
  void multiply(const Cell* a, const Cell* b, Cell* out) const {
    squares_.template multiply<kAdd>(a, b, out);
    if (!kHasTangents) return;
    squares_.template multiply<kAdd>(a + half(), b, out + half());
    squares_.template multiply<true>(a, b + half(), out + half());
  }

  void transpose_into(const Cell* matrix, Cell* out) const {
    for (int64_t first = 0; first < size(); first += half())
      transpose(squares_.states, squares_.width, matrix + first, out + first);
  }

  void know_powers(int last) {
    for (; known_ < last + kHasTangents; ++known_)
      multiply<false>(power(known_), power(1), power(known_ + 1));
  }

  void extend(Sums& sums, int count) const {
    for (; sums.count < count; ++sums.count)
      std::fill_n(sums.cells + sums.count * size(), size(), Cell{});
  }

  PHYLOJAX_INLINE Series plan(Time time) {
    Series series;
    Cell jumps = time.value * speed_;
    jumps = (jumps >= 0) & (jumps < 0x1p1000) ? jumps : splat<Cell>(kNaN);
    double most = 0x1p-60;
    for (int i = 0; i < Squares::kClasses; ++i) most = larger<double>(lane(jumps, i), most);
    const int above = static_cast<int>(Rescaling<double>(most + longest_path_).exponent) + 1;
    series.squarings = std::max(above, 0);
    series.size = std::max(-above, 0);
    series.last = terms_[series.size];
    series.shrink = reinterpret<double>(int64_t{1023 - series.squarings} << 52);
    series.jumps = jumps * series.shrink;
    if (kHasTangents) series.change = time.change * speed_ * series.shrink;
    if (!kIsSmall) know_powers(series.last);
    return series;
  }

  // Whether some term is negligible in every entry, and with it all that follow: the first that
  // was left out if its power is at hand, or else the last. That then holds for fewer jumps too.
  bool has_converged(const Series& series, Cell* sum) {
    if constexpr (kIsSmall) {
      return true;
    } else {
      if (longest_path_ || series.jumps <= checked_[series.size]) return true;
      const int term = std::min(series.last + 1, known_);
      double weight = 1 / kNegligible;
      for (int m = 1; m <= term; ++m) weight *= series.jumps * kReciprocals[m];
      Unit excess{};
      const Unit *entries = units(power(term)), *sums = units(sum);
      for (int64_t k = 0; k < half() / kUnitCells; ++k)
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
    const int64_t count = half() / kUnitCells;
    int64_t first = 0;
    for (; first + kStrip <= count; first += kStrip)
      visit(std::integral_constant<int, kStrip>{}, first);
    for (; first < count; ++first) visit(std::integral_constant<int, 1>{}, first);
  }

  // One half of the series whose first term is at `terms`.
  PHYLOJAX_INLINE void combine(const Series& series, Cell* terms, Cell* out) const {
    in_strips([&](auto count, int64_t first) {
      constexpr int kCount = decltype(count)::value;
      Unit sums[kCount];
      Cell total = splat<Cell>(1);
      PHYLOJAX_UNROLL
      for (int k = 0; k < kCount; ++k) sums[k] = units(terms + series.last * size())[first + k];
      for (int m = series.last; m > 0; --m) {  // Horner's rule
        const Unit* from = units(terms + (m - 1) * size()) + first;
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

  // Sets the second half of a matrix whose first half is set.
  PHYLOJAX_APART void add_tangent(const Series& series, Cell* out) const {
    if (!kHasTangents) return;
    combine(series, powers_ + half(), out + half());
    combine(series, power(1), work_);
    for (int64_t k = 0; k < half(); ++k) out[half() + k] += series.change * (work_[k] - out[k]);
  }

  // Adds `gradient` to each of the sums, under its weight. Returns the product of `dotted` with the
  // derivative, by the jumps, of the series whose first term is at `terms`.
  PHYLOJAX_KERNEL Unit reverse_series(const Series& series, const Cell* weights, Cell* gradient,
                                      Cell* sums, Cell* dotted, Cell* terms) const {
    Unit slope{};
    in_strips([&](auto count, int64_t first) {
      constexpr int kCount = decltype(count)::value;
      Unit own[kCount], given[kCount];
      PHYLOJAX_UNROLL
      for (int k = 0; k < kCount; ++k) {
        own[k] = -weights[0] * units(terms)[first + k];
        given[k] = units(gradient)[first + k];
      }
      for (int m = 1; m <= series.last; ++m) {
        const Cell weight = weights[m], change = weights[m - 1] - weight;
        PHYLOJAX_UNROLL
        for (int k = 0; k < kCount; ++k) own[k] += change * units(terms + m * size())[first + k];
        if (!sums) continue;
        PHYLOJAX_UNROLL
        for (int k = 0; k < kCount; ++k)
          units(sums + (m - 1) * size())[first + k] += weight * given[k];
      }
      Unit products[2] = {};
      PHYLOJAX_UNROLL
      for (int k = 0; k < kCount; ++k) products[k % 2] += own[k] * units(dotted)[first + k];
      slope += products[0] + products[1];
    });
    return slope;
  }

  // Probabilities are made to sum to one again, or each squaring would double their error.
  PHYLOJAX_APART void square(Cell* matrix) const {
    Cell* squared = work_;
    multiply<false>(matrix, matrix, squared);
    const int64_t stride = squares_.width / kUnitCells, end = squares_.states * stride;
    for (int64_t column = 0; column < stride; ++column) {
      Unit total{}, change{}, *from = units(squared), *to = units(matrix);
      for (int64_t k = column; k < end; k += stride) total += from[k];
      for (int64_t k = column; kHasTangents && k < end; k += stride) change += from[end + k];
      const Unit factor = 1 / (total == 0 ? splat<Unit>(1) : total);
      for (int64_t k = column; k < end; k += stride) {
        to[k] = from[k] * factor;
        if (kHasTangents) to[end + k] = (from[end + k] - to[k] * change) * factor;
      }
    }
  }

  PHYLOJAX_APART void reverse_squarings(const Series& series, Cell* gradient) const {
    Cell *transposed = work_, *matrix = work_ + size(), *next = work_ + 2 * size();
    combine(series, powers_, matrix);
    add_tangent(series, matrix);
    for (int i = 0; i < series.squarings; ++i) {
      if (i) square(matrix);
      transpose_into(matrix, transposed);
      multiply<false>(transposed, gradient, next);
      multiply<true>(gradient, transposed, next);
      for (int64_t row = 0; row < kHalves * squares_.states; ++row) {
        const Cell* own = next + row / squares_.states * half();
        for (int64_t j = 0; j < squares_.states; ++j)
          gradient[at(row, j)] = next[at(row, j)] - (i < kPlainSquarings ? Cell{} : own[at(j, j)]);
      }
    }
  }

  const Squares squares_;
  Cell *powers_, *work_ = nullptr;
  Cell speed_;
  std::array<int8_t, 64> terms_ = kTerms;
  std::array<double, 64> checked_{};  // the most jumps for which those have converged
  double longest_path_ = 0;           // between two states, if the series cannot span it
  int known_ = 1;                     // the last power that has been set
};

}  // namespace phylojax
