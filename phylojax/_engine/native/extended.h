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

  // The entry of an array of parameters.
  static Extended read(const double* values, const double*, int64_t k) { return values[k]; }

  const Extended& value() const { return *this; }
  double result() const { return rounded(); }
  bool is_zero() const { return mantissa == 0; }
  double log() const { return std::log(mantissa) + exponent * std::log(2.0); }

  // As a double, after multiplying by 2^power.
  double rounded(int64_t power = 0) const {
    const int64_t biased = std::clamp<int64_t>(exponent + power, -1023, kLargest) + 1023;
    return mantissa * reinterpret<double>(biased << 52);
  }

  PHYLOJAX_APART friend Extended operator+(Extended a, Extended b) {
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

// A number and its derivative along a direction. Its results are such derivatives.
struct WithTangent {
  Extended own, change;

  WithTangent(Extended own = {}, Extended change = {}) : own(own), change(change) {}
  WithTangent(double x) : own(x) {}

  static WithTangent read(const double* values, const double* changes, int64_t k) {
    return {Extended(values[k]), Extended(changes ? changes[k] : 0)};
  }

  const Extended& value() const { return own; }
  double result() const { return change.rounded(); }
  bool is_zero() const { return own.is_zero() && change.is_zero(); }
  double log() const { return own.is_zero() ? kNaN : (change / own).rounded(); }

  PHYLOJAX_APART friend WithTangent operator+(WithTangent a, WithTangent b) {
    return {a.own + b.own, a.change + b.change};
  }
  friend WithTangent operator-(WithTangent a, WithTangent b) { return a + b * -1; }
  PHYLOJAX_APART friend WithTangent operator*(WithTangent a, WithTangent b) {
    return {a.own * b.own, a.change * b.own + a.own * b.change};
  }
  PHYLOJAX_APART friend WithTangent operator/(WithTangent a, WithTangent b) {
    return {a.own / b.own, (a.change - a.own / b.own * b.change) / b.own};
  }
  void operator+=(WithTangent x) { *this = *this + x; }
};

template <class Number>
class ExtendedMatrix {
 public:
  explicit ExtendedMatrix(int64_t states) : states_(states), cells_(states * states) {}

  Number& operator()(int64_t i, int64_t j) { return cells_[i * states_ + j]; }
  Number operator()(int64_t i, int64_t j) const { return cells_[i * states_ + j]; }

  template <class F>
  void each(F visit) const {
    for (int64_t i = 0; i < states_; ++i) {
      for (int64_t j = 0; j < states_; ++j) visit(i, j);
    }
  }

  void add(const ExtendedMatrix& x, Number weight = 1) {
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
  std::vector<Number> cells_;
};

// The method of exponential.h, with enough terms for a path through all the states.
template <class Number>
class ExtendedExponential {
  using Matrix = ExtendedMatrix<Number>;

 public:
  // The diagonal of the rates is not read.
  ExtendedExponential(const Matrix& rates, int64_t states)
      : states_(states), jump_(states), powers_(states + kSpareTerms, jump_), sums_(powers_) {
    std::vector<Number> leaving(states);
    jump_.each([&](int64_t i, int64_t j) { leaving[i] += i == j ? Number{} : rates(i, j); });
    for (const Number& own : leaving) speed_ = std::max(speed_, own.value().rounded());
    speed_ = speed_ > 0 ? speed_ : 1;
    jump_.each([&](int64_t i, int64_t j) {
      jump_(i, j) = (i == j ? speed_ - leaving[i] : rates(i, j)) / speed_;
      powers_[0](i, j) = i == j;
    });
    for (size_t m = 1; m < powers_.size(); ++m) powers_[m] = jump_ * powers_[m - 1];
  }

  Matrix matrix(Number time) const {
    const Series series = plan(time);
    Matrix out = combine(series);
    for (int64_t k = 0; k < series.squarings; ++k) out = square(out);
    return out;
  }

  // Takes the derivative by `whole`, which is P(time). Returns the derivative by `time`, and keeps
  // the rest for `finish`.
  double reverse(Number time, const Matrix& whole, Matrix gradient) {
    const Series series = plan(time);
    const Matrix halved = combine(series);
    Matrix power = halved;
    for (int64_t k = 0; k < series.squarings; ++k, power = square(power)) {
      const Matrix transposed = power.transposed();
      Matrix next = transposed * gradient;
      next.add(gradient * transposed);
      std::vector<Number> means(states_);  // a constant in a row is inert, but would double
      next.each([&](int64_t i, int64_t j) { means[i] += whole(i, j) * next(i, j); });
      next.each([&](int64_t i, int64_t j) { gradient(i, j) = next(i, j) - means[i]; });
    }
    for (size_t m = 0; m < sums_.size(); ++m) sums_[m].add(gradient, series.weights[m]);
    const Matrix moved = jump_ * halved;
    Number slope;
    moved.each(
        [&](int64_t i, int64_t j) { slope += gradient(i, j) * (moved(i, j) - halved(i, j)); });
    return (slope * speed_ * Extended(1, -series.squarings)).result();
  }

  void finish(double* by_rates) const {
    const Matrix transposed = jump_.transposed();
    Matrix right(states_), by_jump(states_);
    for (size_t m = sums_.size() - 1; m > 0; --m) {  // Horner's rule, from both sides
      right = right * transposed;
      right.add(sums_[m]);
      by_jump = transposed * by_jump;
      by_jump.add(right);
    }
    by_jump.each([&](int64_t i, int64_t j) {
      by_rates[i * states_ + j] += ((by_jump(i, j) - by_jump(i, i)) / speed_).result();
    });
  }

 private:
  static constexpr int64_t kSpareTerms = 14;  // enough below half a jump

  struct Series {
    std::vector<Number> weights;
    int64_t squarings;
  };

  Series plan(Number time) const {
    const int64_t squarings = std::max<int64_t>((time * speed_).value().exponent + 2, 0);
    const Number jumps = time * speed_ * Extended(1, -squarings);
    std::vector<Number> weights(powers_.size(), 1);
    Number total = 1;
    for (size_t m = 1; m < weights.size(); ++m) total += weights[m] = weights[m - 1] * jumps / m;
    for (Number& weight : weights) weight = weight / total;
    return {weights, squarings};
  }

  Matrix combine(const Series& series) const {
    Matrix out(states_);
    for (size_t m = 0; m < powers_.size(); ++m) out.add(powers_[m], series.weights[m]);
    return out;
  }

  // Probabilities are made to sum to one again, or each squaring would double their error.
  Matrix square(const Matrix& matrix) const {
    Matrix out = matrix * matrix;
    std::vector<Number> totals(states_);
    out.each([&](int64_t i, int64_t j) { totals[i] += out(i, j); });
    out.each([&](int64_t i, int64_t j) { out(i, j) = out(i, j) / totals[i]; });
    return out;
  }

  int64_t states_;
  double speed_ = 0;
  Matrix jump_;
  std::vector<Matrix> powers_, sums_;
};

}  // namespace phylojax
