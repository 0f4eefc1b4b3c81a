// Any number of states, one class at a time. States lie along the vector, and a step is a matrix
// product over a chunk of rows.
#pragma once

#include "layout.h"
#include "product.h"
#include "scratch.h"

namespace phylojax {

template <class Width>
class Wide : public Width {
 public:
  using Cell = double;
  using Unit = Vector;
  static constexpr int kClasses = 1;
  const int64_t states;
  using Width::width;

  Wide(int64_t states, Scratch& scratch)
      : Width(states),
        states(states),
        chunk_(scratch.take<double>(kChunk * width)),
        transposed_(scratch.zeros<double>(states * width)) {}

  static double total(Vector x) { return sum_of_lanes(x); }

  // out (+)= a @ b
  template <bool kAdd>
  void multiply(const double* a, const double* b, double* out) const {
    times<kAdd>(a, states, b, out);
  }

  template <bool kBranch>
  void join(const Step<double> step, const double* matrix) const {
    for (int64_t first = 0; first < step.count; first += kChunk) {
      const int64_t count = std::min(kChunk, step.count - first);
      double* out = step.out.values + first * width;
      for (int64_t i = 0; i < count; ++i) {
        const auto [l, r] = step.pairs[first + i];
        auto scale = rescaled_product(step, l, r, (kBranch ? chunk_ : out) + i * width);
        step.out.exponents[first + i] =
            step.left.exponents[l] + step.right.exponents[r] + scale.exponent;
      }
      if (kBranch) times<false>(chunk_, count, matrix, out);
    }
  }

  // Adds to the children's adjoints, and sets `gradient` to the derivative by the matrix.
  template <bool kBranch>
  void reverse_join(const Step<double> step, const double* matrix, double* gradient) const {
    if (kBranch) {
      transpose(*this, matrix, transposed_);
      std::fill_n(gradient, states * width, 0.0);
    }
    for (int64_t first = 0; first < step.count; first += kChunk) {
      const int64_t count = std::min(kChunk, step.count - first);
      const double* adjoints = step.out.adjoints + first * width;
      double factors[kChunk];
      for (int64_t i = 0; i < count; ++i) {
        const auto [l, r] = step.pairs[first + i];
        factors[i] = rescaled_product(step, l, r, chunk_ + i * width).factor;
        // The kept rows have long left the cache. Those of the next chunk arrive during the
        // products.
        const Pair next = step.pairs[std::min(first + i + kChunk, step.count - 1)];
        for (int64_t k = 0; k < width; k += 8) {
          __builtin_prefetch(step.left.values + next.left * width + k);
          __builtin_prefetch(step.right.values + next.right * width + k);
        }
      }
      if (kBranch) {
        Product<Width>{*this, chunk_, 1, width, adjoints, gradient, states, count}
            .template run<true>();
        times<false>(adjoints, count, transposed_, chunk_);
        adjoints = chunk_;
      }
      for (int64_t i = 0; i < count; ++i) {
        const auto [l, r] = step.pairs[first + i];
        scatter(step, l * width, r * width, adjoints + i * width, factors[i]);
      }
    }
  }

 private:
  static constexpr int64_t kChunk = 24;  // a multiple of every tile height of Product

  template <bool kAdd>
  void times(const double* rows, int64_t count, const double* matrix, double* out) const {
    Product<Width>{*this, rows, width, 1, matrix, out, count, states}.template run<kAdd>();
  }

  PHYLOJAX_INLINE Rescaling<double> rescaled_product(const Step<double>& step, int64_t l, int64_t r,
                                                     double* out) const {
    const int64_t end = width;
    const double *left = step.left.values + l * end, *right = step.right.values + r * end;
    Vector size{};
    for (int64_t k = 0; k < end; k += kLanes) {
      size = larger_exponent(size, load<Vector>(left + k) * load<Vector>(right + k));
    }
    Rescaling<double> scale(largest_exponent(size));
    for (int64_t k = 0; k < end; k += kLanes) {
      store(out + k, load<Vector>(left + k) * load<Vector>(right + k) * scale.factor);
    }
    return scale;
  }

  PHYLOJAX_INLINE void scatter(const Step<double>& step, int64_t l, int64_t r,
                               const double* adjoint, double factor) const {
    for (int64_t k = 0, end = width; k < end; k += kLanes) {
      const Vector scaled = load<Vector>(adjoint + k) * factor;
      double *left = step.left.adjoints + l + k, *right = step.right.adjoints + r + k;
      store(left, load<Vector>(left) + scaled * load<Vector>(step.right.values + r + k));
      store(right, load<Vector>(right) + scaled * load<Vector>(step.left.values + l + k));
    }
  }

  double *chunk_, *transposed_;
};

}  // namespace phylojax
