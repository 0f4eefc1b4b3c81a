// Numbers of extended range, and transition matrices made of them. They are slow, but cannot
// underflow. ../jax/extended_numbers.py is the same in JAX; see ../jax/underflow.py.
#pragma once

#include <cmath>
#include <utility>
#include <vector>

#include "problem.h"
#include "simd.h"

namespace phylojax {

// A mantissa, of size 1 to 2 unless it is zero, times 2^exponent.
struct Extended {
  static constexpr int64_t kOfZero = -(int64_t{1} << 60);
  // A larger derivative is cut to this power of two, so that the chain rule keeps it finite.
  static constexpr int64_t kLargest = 1000;

  double mantissa = 0;
  int64_t exponent = kOfZero;

  Extended() = default;
  Extended(double x, int64_t power = 0) {
    if (x == 0 || power < kOfZero / 2) return;
    const Rescaling<double> scale(x);
    mantissa = x * scale.factor;
    exponent = power + scale.exponent;
  }

  bool is_zero() const { return mantissa == 0; }
  double log() const { return std::log(mantissa) + exponent * std::log(2.0); }

  // As a double, after multiplying by 2^power.
  double rounded(int64_t power = 0) const {
    const int64_t biased = std::clamp<int64_t>(exponent + power, -1023, kLargest) + 1023;
    return mantissa * reinterpret<double>(biased << 52);
  }

  friend Extended operator+(Extended a, Extended b) {
    if (a.exponent < b.exponent) std::swap(a, b);
    return {a.mantissa + b.rounded(-a.exponent), a.exponent};
  }
  friend Extended operator-(Extended a, Extended b) { return a + b * -1; }
  friend Extended operator*(Extended a, Extended b) {
    return {a.mantissa * b.mantissa, a.exponent + b.exponent};
  }
  friend Extended operator/(Extended a, Extended b) {
    return {a.mantissa / b.mantissa, a.exponent - b.exponent};
  }
  void operator+=(Extended x) { *this = *this + x; }
};

class ExtendedMatrix {
 public:
  explicit ExtendedMatrix(int64_t states) : states_(states), cells_(states * states) {}

  Extended& operator()(int64_t i, int64_t j) { return cells_[i * states_ + j]; }
  Extended operator()(int64_t i, int64_t j) const { return cells_[i * states_ + j]; }

  template <class F>
  void each(F visit) const {
    for (int64_t i = 0; i < states_; ++i) {
      for (int64_t j = 0; j < states_; ++j) visit(i, j);
    }
  }

  void add(const ExtendedMatrix& x, Extended weight = 1) {
    each([&](int64_t i, int64_t j) { (*this)(i, j) += weight * x(i, j); });
  }

  ExtendedMatrix transposed() const {
    ExtendedMatrix out(states_);
    each([&](int64_t i, int64_t j) { out(j, i) = (*this)(i, j); });
    return out;
  }

  ExtendedMatrix operator*(const ExtendedMatrix& x) const {
    ExtendedMatrix out(states_);
    each([&](int64_t i, int64_t k) {
      if ((*this)(i, k).is_zero()) return;
      for (int64_t j = 0; j < states_; ++j) out(i, j) += (*this)(i, k) * x(k, j);
    });
    return out;
  }

 private:
  int64_t states_;
  std::vector<Extended> cells_;
};

// The method of exponential.h, with enough terms for a path through all the states.
class ExtendedExponential {
 public:
  ExtendedExponential(const double* rates, int64_t states)
      : states_(states), jump_(states), powers_(states + kSpareTerms, jump_), sums_(powers_) {
    std::vector<double> leaving(states);
    jump_.each([&](int64_t i, int64_t j) { leaving[i] += i == j ? 0 : rates[i * states + j]; });
    speed_ = *std::max_element(leaving.begin(), leaving.end());
    speed_ = speed_ > 0 ? speed_ : 1;
    jump_.each([&](int64_t i, int64_t j) {
      jump_(i, j) = Extended(i == j ? speed_ - leaving[i] : rates[i * states + j]) / speed_;
      powers_[0](i, j) = i == j;
    });
    for (size_t m = 1; m < powers_.size(); ++m) powers_[m] = jump_ * powers_[m - 1];
  }

  ExtendedMatrix matrix(double time) const {
    const Series series = plan(time);
    ExtendedMatrix out = combine(series);
    for (int64_t k = 0; k < series.squarings; ++k) out = square(out);
    return out;
  }

  // Takes the derivative by `whole`, which is P(time). Returns the derivative by `time`, and keeps
  // the rest for `finish`.
  double reverse(double time, const ExtendedMatrix& whole, ExtendedMatrix gradient) {
    const Series series = plan(time);
    const ExtendedMatrix halved = combine(series);
    ExtendedMatrix power = halved;
    for (int64_t k = 0; k < series.squarings; ++k, power = square(power)) {
      const ExtendedMatrix transposed = power.transposed();
      ExtendedMatrix next = transposed * gradient;
      next.add(gradient * transposed);
      std::vector<Extended> means(states_);  // a constant in a row is inert, but would double
      next.each([&](int64_t i, int64_t j) { means[i] += whole(i, j) * next(i, j); });
      next.each([&](int64_t i, int64_t j) { gradient(i, j) = next(i, j) - means[i]; });
    }
    for (size_t m = 0; m < sums_.size(); ++m) sums_[m].add(gradient, series.weights[m]);
    const ExtendedMatrix moved = jump_ * halved;
    Extended slope;
    moved.each(
        [&](int64_t i, int64_t j) { slope += gradient(i, j) * (moved(i, j) - halved(i, j)); });
    return (slope * speed_).rounded(-series.squarings);
  }

  void finish(double* by_rates) const {
    const ExtendedMatrix transposed = jump_.transposed();
    ExtendedMatrix right(states_), by_jump(states_);
    for (size_t m = sums_.size() - 1; m > 0; --m) {  // Horner's rule, from both sides
      right = right * transposed;
      right.add(sums_[m]);
      by_jump = transposed * by_jump;
      by_jump.add(right);
    }
    by_jump.each([&](int64_t i, int64_t j) {
      by_rates[i * states_ + j] += ((by_jump(i, j) - by_jump(i, i)) / speed_).rounded();
    });
  }

 private:
  static constexpr int64_t kSpareTerms = 14;  // enough below half a jump

  struct Series {
    std::vector<Extended> weights;
    int64_t squarings;
  };

  Series plan(double time) const {
    Extended jumps = Extended(time) * speed_;
    const int64_t squarings = std::max<int64_t>(jumps.exponent + 2, 0);
    jumps.exponent -= squarings;
    std::vector<Extended> weights(powers_.size(), std::exp(-jumps.rounded()));
    for (size_t m = 1; m < weights.size(); ++m) weights[m] = weights[m - 1] * jumps / m;
    return {weights, squarings};
  }

  ExtendedMatrix combine(const Series& series) const {
    ExtendedMatrix out(states_);
    for (size_t m = 0; m < powers_.size(); ++m) out.add(powers_[m], series.weights[m]);
    return out;
  }

  // Probabilities are made to sum to one again, or each squaring would double their error.
  ExtendedMatrix square(const ExtendedMatrix& matrix) const {
    ExtendedMatrix out = matrix * matrix;
    std::vector<Extended> totals(states_);
    out.each([&](int64_t i, int64_t j) { totals[i] += out(i, j); });
    out.each([&](int64_t i, int64_t j) { out(i, j) = out(i, j) / totals[i]; });
    return out;
  }

  int64_t states_;
  double speed_;
  ExtendedMatrix jump_;
  std::vector<ExtendedMatrix> powers_, sums_;
};

}  // namespace phylojax
