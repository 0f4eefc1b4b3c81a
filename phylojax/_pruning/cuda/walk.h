// What each thread does. device.cu runs it on a GPU, and the tests run it on the host.
//
// A team of threads takes one block of patterns in one class and chain, and walks the whole tree.
// It provides `each(count, f)`, which shares the calls f(0) to f(count - 1) among its threads,
// `wait()` for all that they have written, and an atomic `add`. ../contract.py explains the plan.
#pragma once

#include <cmath>
#include <cstdint>

#if defined(__CUDACC__)
#define PHYLOJAX_THREAD __device__
#else
#define PHYLOJAX_THREAD
#endif

namespace phylojax::cuda {

struct Sizes {
  int64_t chains, tips, blocks, patterns, rows, matrices, classes, states;
};

// An array with a first axis of chains, which it may lack.
template <class T>
struct Chains {
  T* first;
  int64_t stride;

  PHYLOJAX_THREAD T* operator[](int64_t chain) const { return first + chain * stride; }
};

template <class Real>
struct Problem {
  Sizes n;
  Chains<const int32_t> children;  // [inner node, 2]
  Chains<const int32_t> uses;      // [node], its matrix: 0 for the prior, and 1 for the identity
  Chains<const int32_t> blocks;    // [block, 3]
  Chains<const int32_t> spans;     // [block, node, 3]: first pair, count, first row
  Chains<const uint16_t> pairs;    // [pair, 2]
  Chains<const Real> table;        // [symbol, state]
  Chains<const Real> matrices;     // [part, matrix, class, state, state]
  Chains<Real> rows;               // [class, row, state]
  Chains<int32_t> exponents;       // [class, row]
  Chains<Real> terms;              // [pattern, class]; on the way down, the derivatives by them
  Chains<int32_t> powers;          // [pattern, class], the exponents of the terms
  Chains<Real> adjoints;           // like `rows`
  Chains<Real> by_matrices;        // like `matrices`, and zero at the start
};

template <class Real, class Team>
class Walk {
 public:
  PHYLOJAX_THREAD Walk(const Problem<Real>& problem, Team team, int64_t block, int64_t own_class,
                       int64_t chain)
      : p_(problem),
        team_(team),
        states_(static_cast<int>(problem.n.states)),
        root_(2 * problem.n.tips - 2),
        class_(own_class),
        chain_(chain),
        block_(problem.blocks[chain] + 3 * block),
        spans_(problem.spans[chain] + 3 * block * (root_ + 1)) {}

  PHYLOJAX_THREAD void tip(int64_t node) const {
    team_.each(count(node) * states_, [&](int k) {
      const int row = k / states_, i = k % states_;
      Real sum = 0;
      for (int j = 0; j < states_; ++j) sum += matrix(node)[i * states_ + j] * shown(node, row, j);
      values(node, row)[i] = sum;
      if (i == 0) exponent(node, row) = 0;
    });
  }

  PHYLOJAX_THREAD void up() const {
    for (int64_t node = p_.n.tips; node <= root_; ++node) {
      team_.each(count(node) * states_, [&](int k) { join(node, k / states_, k % states_); });
      team_.wait();
    }
    team_.each(block_[2], [&](int row) {
      Real sum = 0;
      for (int i = 0; i < states_; ++i) sum += values(root_, row)[i];
      p_.terms[chain_][term(row)] = sum;
      p_.powers[chain_][term(row)] = exponent(root_, row);
    });
  }

  PHYLOJAX_THREAD void down() const {
    for (int64_t node = 0; node <= root_; ++node) {
      team_.each(count(node) * states_, [&](int k) {
        adjoints(node, 0)[k] = node == root_ ? p_.terms[chain_][term(k / states_)] : 0;
      });
    }
    for (int64_t node = root_; node >= p_.n.tips; --node) {
      team_.wait();
      team_.each(count(node) * states_, [&](int k) { scatter(node, k / states_, k % states_); });
      sum_outer_products(node, [&](int row, int j) {
        const Sources from = sources(node, row);
        return from.left[j] * from.right[j] * factor(node, row);
      });
    }
    team_.wait();
    for (int64_t node = 0; node < p_.n.tips; ++node) {
      sum_outer_products(node, [&](int row, int j) { return shown(node, row, j); });
    }
  }

 private:
  static constexpr int kRowsPerSum = 32;

  struct Sources {
    const Real *left, *right;
    int32_t exponent;
  };

  PHYLOJAX_THREAD int count(int64_t node) const { return spans_[3 * node + 1]; }
  PHYLOJAX_THREAD int64_t term(int row) const { return (block_[1] + row) * p_.n.classes + class_; }
  PHYLOJAX_THREAD int64_t place(int64_t node, int row) const {
    return class_ * p_.n.rows + spans_[3 * node + 2] + row;
  }
  PHYLOJAX_THREAD Real* values(int64_t node, int row) const {
    return p_.rows[chain_] + place(node, row) * states_;
  }
  PHYLOJAX_THREAD Real* adjoints(int64_t node, int row) const {
    return p_.adjoints[chain_] + place(node, row) * states_;
  }
  PHYLOJAX_THREAD int32_t& exponent(int64_t node, int row) const {
    return p_.exponents[chain_][place(node, row)];
  }
  PHYLOJAX_THREAD int64_t child(int64_t node, int side) const {
    return p_.children[chain_][2 * (node - p_.n.tips) + side];
  }
  PHYLOJAX_THREAD int source(int64_t node, int row, int side) const {
    return p_.pairs[chain_][2 * (int64_t{spans_[3 * node]} + row) + side];
  }
  PHYLOJAX_THREAD int64_t start_of_matrix(int64_t node) const {
    const int64_t own = block_[0] * p_.n.matrices + p_.uses[chain_][node];
    return (own * p_.n.classes + class_) * states_ * states_;
  }
  PHYLOJAX_THREAD const Real* matrix(int64_t node) const {
    return p_.matrices[chain_] + start_of_matrix(node);
  }

  PHYLOJAX_THREAD Real shown(int64_t tip, int row, int state) const {
    return p_.uses[chain_][tip] ? p_.table[chain_][source(tip, row, 0) * states_ + state] : 1;
  }

  PHYLOJAX_THREAD Sources sources(int64_t node, int row) const {
    const int64_t a = child(node, 0), b = child(node, 1);
    const int l = source(node, row, 0), r = source(node, row, 1);
    return {values(a, l), values(b, r), exponent(a, l) + exponent(b, r)};
  }

  // By which the row was rescaled.
  PHYLOJAX_THREAD Real factor(int64_t node, int row) const {
    return ldexp(Real{1}, sources(node, row).exponent - exponent(node, row));
  }

  // Each thread finds the row's size for itself, which saves waiting for the others.
  PHYLOJAX_THREAD void join(int64_t node, int row, int i) const {
    const Sources from = sources(node, row);
    const Real* own = matrix(node) + i * states_;
    Real sum = 0, size = 0;
    for (int j = 0; j < states_; ++j) {
      const Real product = from.left[j] * from.right[j];
      sum += own[j] * product;
      size = product > size ? product : size;
    }
    constexpr int kLeast = sizeof(Real) == 4 ? -125 : -1021;  // or the factor would overflow
    int shift = 0;
    frexp(size, &shift);
    shift = shift < kLeast ? kLeast : shift;
    values(node, row)[i] = ldexp(sum, -shift);
    if (i == 0) exponent(node, row) = from.exponent + shift;
  }

  PHYLOJAX_THREAD void scatter(int64_t node, int row, int j) const {
    const Sources from = sources(node, row);
    const Real *own = matrix(node) + j, *given = adjoints(node, row);
    Real sum = 0;
    for (int i = 0; i < states_; ++i) sum += own[i * states_] * given[i];
    sum *= factor(node, row);
    team_.add(adjoints(child(node, 0), source(node, row, 0)) + j, sum * from.right[j]);
    team_.add(adjoints(child(node, 1), source(node, row, 1)) + j, sum * from.left[j]);
  }

  // A thread sums one entry over a run of rows.
  template <class F>
  PHYLOJAX_THREAD void sum_outer_products(int64_t node, F below) const {
    if (p_.uses[chain_][node] == 1) return;
    const int entries = states_ * states_, runs = (count(node) + kRowsPerSum - 1) / kRowsPerSum;
    team_.each(runs * entries, [&](int k) {
      const int entry = k % entries, first = k / entries * kRowsPerSum;
      Real sum = 0;
      for (int row = first; row < first + kRowsPerSum && row < count(node); ++row) {
        sum += adjoints(node, row)[entry / states_] * below(row, entry % states_);
      }
      team_.add(p_.by_matrices[chain_] + start_of_matrix(node) + entry, sum);
    });
  }

  const Problem<Real>& p_;
  const Team team_;
  const int states_;
  const int64_t root_, class_, chain_;
  const int32_t *block_, *spans_;
};

enum class Launch { kTips, kUp, kDown };

inline int64_t teams_of(Launch launch, const Sizes& n) {
  return n.chains * n.classes * n.blocks * (launch == Launch::kTips ? n.tips : 1);
}

template <Launch kLaunch, class Real, class Team>
PHYLOJAX_THREAD void run_team(const Problem<Real>& problem, Team team, int64_t number) {
  const Sizes& n = problem.n;
  const int64_t tips = kLaunch == Launch::kTips ? n.tips : 1, walk = number / tips;
  const Walk<Real, Team> own(problem, team, walk % n.blocks, walk / n.blocks % n.classes,
                             walk / n.blocks / n.classes);
  if constexpr (kLaunch == Launch::kTips) own.tip(number % tips);
  if constexpr (kLaunch == Launch::kUp) own.up();
  if constexpr (kLaunch == Launch::kDown) own.down();
}

}  // namespace phylojax::cuda
