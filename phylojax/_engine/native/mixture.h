// Sums the classes of each pattern, and its invariant term, into a log-likelihood.
#pragma once

#include <cmath>

#include "problem.h"
#include "product.h"
#include "scratch.h"

namespace phylojax {

// Term k of a pattern is terms(k) * 2^exponents(k). The invariant term comes after the classes.
class Mixture {
 public:
  // There is room for `lanes` classes, and all start from zero. Any tangents of a class's terms and
  // slopes lie half way to the next class's.
  PHYLOJAX_APART Mixture(const Sizes& n, const Plan& plan, Block block, int64_t lanes, bool single,
                         Scratch& scratch, bool has_tangents = false)
      : n_(n),
        table_(plan.table),
        constant_(plan.constant + block.first),
        count_(block.count),
        stride_((padded<double>(count_) + 8) << has_tangents),  // 8 keeps them apart in the cache
        has_tangents_(has_tangents),
        most_gap_(single ? 100 : 512),
        most_slope_(single ? 0x1p100 : kInfinity),
        terms_(scratch.zeros<double>((lanes + 1) * stride_)),
        exponents_(scratch.zeros<double>((lanes + 1) * stride_)),
        totals_(scratch.take<double>(stride_)),
        by_symbol_(scratch.take<double>(n.symbols)),
        classes_(scratch.take<Class>(n.classes + 1)),
        factors_(scratch.take<Vector>(n.classes + 1)) {
    describe(n.classes, true, 1, true);
  }

  int64_t stride() const { return stride_; }

  // No term of the class is above its ceiling. One that does not count still has derivatives. A
  // plain one has no exponents, and is far from underflow.
  void describe(int64_t k, bool counts, double ceiling, bool is_plain = false) {
    classes_[k] = {1.0 * counts, ceiling, is_plain};
  }

  double* terms(int64_t k) const { return terms_ + k * stride_; }
  double* exponents(int64_t k) const { return exponents_ + k * stride_; }

  // For each pattern, roughly, the log of the least term of a class that counts. Ask before the
  // sum.
  PHYLOJAX_APART const double* least_of_classes(Scratch& scratch) const {
    double* least = scratch.zeros<double>(count_);
    for (int64_t k = 0; k < n_.classes; ++k) {
      for (int64_t i = 0; classes_[k].weight && i < count_; ++i) {
        const double exponent = exponents(k)[i] + Rescaling<double>(terms(k)[i]).exponent;
        least[i] = terms(k)[i] == 0 ? -kInfinity : smaller(least[i], exponent * std::log(2.0));
      }
    }
    return least;
  }

  PHYLOJAX_APART void log_likelihoods(const double* invariant, double* out) {
    set_invariant_term(invariant, terms(n_.classes));
    std::fill_n(exponents(n_.classes), stride_, 0.0);  // an earlier use has left its slopes
    is_plain_ = !has_tangents_ && std::all_of(classes_, classes_ + n_.classes,
                                              [](Class own) { return own.is_plain; });
    is_plain_ ? sum_plainly() : sum_with_exponents();
    for (int64_t i = 0; i < count_; i += kLanes) {
      store(terms_ + i, scaled_log(load<Vector>(totals_ + i), load<Vector>(terms_ + i)));
    }
    std::copy_n(terms_, count_, out);
  }

  // After the log-likelihoods: their tangents, given that of the invariant weights.
  PHYLOJAX_APART void tangents(const double* invariant, double* __restrict out) {
    set_invariant_term(invariant, terms(n_.classes) + stride_ / 2);
    std::fill_n(out, count_, 0.0);
    for (int64_t k = 0; k <= n_.classes; ++k) {
      const double *changes = terms(k) + stride_ / 2, *factors = exponents(k);
      for (int64_t i = 0; classes_[k].weight && i < count_; ++i) out[i] += changes[i] * factors[i];
    }
    for (int64_t i = 0; i < count_; ++i) out[i] /= totals_[i];
  }

  // After this, slopes(k) is the derivative of the weighted sum of log-likelihoods by terms(k).
  // Given the tangents of the log-likelihoods, `by_invariant` gets a tangent.
  PHYLOJAX_APART void reverse(const double* weights, double* by_invariant,
                              const double* tangents = nullptr) {
    for (int64_t i = 0; i < count_; ++i) {
      totals_[i] = weights[i] / (weights[i] == 0 ? 1 : totals_[i]);
    }
    for (int64_t k = 0; k <= n_.classes; ++k) {
      double* __restrict own = exponents(k);
      for (int64_t i = 0; i < count_; ++i) own[i] = is_plain_ ? totals_[i] : own[i] * totals_[i];
      for (int64_t i = 0; tangents && i < count_; ++i)
        own[stride_ / 2 + i] = weights[i] == 0 ? 0 : -own[i] * tangents[i];
    }
    const double* by_term = slopes(n_.classes) + (tangents ? stride_ / 2 : 0);
    std::fill_n(by_symbol_, n_.symbols, 0.0);
    for (int64_t i = 0; i < count_; ++i) by_symbol_[constant_[i]] += by_term[i];
    for (int64_t symbol = 0; symbol < n_.symbols; ++symbol) {
      for (int64_t s = 0; s < n_.states; ++s) {
        by_invariant[s] += table_[symbol * n_.states + s] * by_symbol_[symbol];
      }
    }
  }

  // In place of `reverse`: slopes(k) is then that of each pattern's own log-likelihood. It gives
  // the invariant term's share of each likelihood.
  PHYLOJAX_APART void shares(double* __restrict invariant) {
    set_by_symbol(invariant);
    for (int64_t i = 0; i < count_; i += kLanes) {
      const Vector inverse = 1 / load<Vector>(totals_ + i);
      for (int64_t k = 0; k <= n_.classes; ++k)
        store(exponents(k) + i, is_plain_ ? inverse : inverse * load<Vector>(exponents(k) + i));
      store(invariant + i, load<Vector>(invariant + i) * load<Vector>(slopes(n_.classes) + i));
    }
  }

  const double* slopes(int64_t k) const { return exponents(k); }

 private:
  struct Class {
    double weight, ceiling;
    bool is_plain;
  };

  // Either sum sets the totals, and leaves their exponents in place of the first class's terms.
  void sum_plainly() {
    for (int64_t i = 0; i < count_; i += kLanes) {
      Vector total{};
      for (int64_t k = 0; k <= n_.classes; ++k)
        total += load<Vector>(terms(k) + i) * classes_[k].weight;
      store(totals_ + i, total);
      store(terms_ + i, Vector{});
    }
  }

  // In place of each exponent, it leaves the derivative of the total by that term.
  void sum_with_exponents() {
    for (int64_t i = 0; i < count_; i += kLanes) {
      constexpr double kNone = -0x1p60;
      Vector top = splat<Vector>(kNone), total{};
      for (int64_t k = 0; k <= n_.classes; ++k) {
        Vector term = load<Vector>(terms(k) + i);
        const Rescaling<Vector> scale(term == 0 ? splat<Vector>(classes_[k].ceiling) : term);
        const Vector exponent = load<Vector>(exponents(k) + i) + as_doubles(scale.exponent);
        store(terms(k) + i, term *= scale.factor * classes_[k].weight);
        store(exponents(k) + i, exponent);
        factors_[k] = scale.factor;
        top = term > 0 ? larger(top, exponent) : top;
      }
      top = top == kNone ? Vector{} : top;
      for (int64_t k = 0; k <= n_.classes; ++k) {
        // Only a term of zero can lie above the top. The cap keeps its derivative finite.
        const Vector gap = load<Vector>(exponents(k) + i) - top;
        const Vector factor =
            power_of_two(smaller(gap, splat<Vector>(k < n_.classes ? most_gap_ : 512)));
        total += load<Vector>(terms(k) + i) * factor;
        const Vector most = splat<Vector>(k < n_.classes ? most_slope_ : kInfinity);
        store(exponents(k) + i, smaller(factor * factors_[k], most));
      }
      store(totals_ + i, total);
      store(terms_ + i, top);
    }
  }

  PHYLOJAX_APART void set_invariant_term(const double* invariant, double* term) {
    for (int64_t symbol = 0; symbol < n_.symbols; ++symbol) {
      double sum = 0;
      for (int64_t s = 0; s < n_.states; ++s) sum += table_[symbol * n_.states + s] * invariant[s];
      by_symbol_[symbol] = sum;
    }
    set_by_symbol(term);
  }

  void set_by_symbol(double* __restrict out) const {
    const bool has_any = std::count(by_symbol_, by_symbol_ + n_.symbols, 0.0) < n_.symbols;
    if (!has_any) std::fill_n(out, count_, 0.0);
    for (int64_t i = 0; has_any && i < count_; ++i) out[i] = by_symbol_[constant_[i]];
  }

  const Sizes& n_;
  const double* table_;
  const int32_t* constant_;
  int64_t count_, stride_;
  bool has_tangents_, is_plain_ = false;
  double most_gap_, most_slope_;
  double *terms_, *exponents_, *totals_, *by_symbol_;
  Class* classes_;
  Vector* factors_;
};

}  // namespace phylojax
