// What each thread does. device.cu runs it on a GPU, and the tests run it on the host.
//
// The plan is the JAX engine's (../jax/tiles.py). The tiles of a batch need nothing of each other,
// so each is cut into tasks: a run of its rows, in one class and chain. A team of threads takes a
// task. It provides `each(count, f)`, which shares the calls f(0) to f(count - 1) among its
// threads, `wait()` for all that they have written, and an atomic `add`.
#pragma once

#include <cmath>
#include <cstdint>

#if defined(__CUDACC__)
#define PHYLOJAX_THREAD __device__ __forceinline__
#else
#define PHYLOJAX_THREAD
#endif

namespace phylojax::cuda {

// A thread takes one state in so many rows, so that their loads overlap and share a matrix entry.
constexpr int kGroup = 4;

struct Sizes {
  int chains, batches, tiles, tile_rows, symbols, classes, states;
  int task_rows;      // a multiple of kGroup
  uint32_t runs;      // tasks in a tile, for one class and chain
  uint32_t tasks;     // in a batch
  int scratch_cells;  // of a team: two arrays of [task row, states | 1]
  int64_t rows;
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
  Chains<const int32_t> sources;  // [batch, 2, tile, row]; those below `symbols` are the table's
  Chains<const int32_t> uses;     // [batch, tile], its matrix
  Chains<const int32_t> counts;   // [batch, tile], its rows that are not padding
  Chains<const Real> table;       // [symbol, state]
  Chains<const Real> matrices;    // [matrix, class, state, state], transposed on the way up
  Chains<Real> rows;              // [class, row, state]; padding is neither written nor read
  Chains<int32_t> exponents;      // [class, row]
  Chains<Real> adjoints;          // like `rows`, and zero at the start but for the root's
  Chains<Real> by_matrices;       // like `matrices`, and zero at the start
  Chains<Real> by_table;          // [class, symbol, state], zero at the start; null unless wanted
};

// kStates is the number of states, or 0 if that is not known until run time.
template <class Real, int kStates, class Team>
class Task {
 public:
  PHYLOJAX_THREAD Task(const Problem<Real>& p, Team team, Real* scratch, int batch, uint32_t number)
      : p_(p), team_(team), scratch_(scratch) {
    const Sizes& n = p.n;
    class_ = number % n.classes;
    chain_ = number / n.classes % n.chains;
    const uint32_t run = number / n.classes / n.chains, tile = run / n.runs;
    const int64_t place = int64_t{batch} * n.tiles + tile, skipped = run % n.runs * n.task_rows;
    const int left = p.counts[chain_][place] - skipped;
    count_ = left < n.task_rows ? left : n.task_rows;
    matrix_ = (int64_t{p.uses[chain_][place]} * n.classes + class_) * states() * states();
    sources_ = p.sources[chain_] + (place + int64_t{batch} * n.tiles) * n.tile_rows + skipped;
    of_class_ = class_ * n.rows;
    first_ = of_class_ + place * n.tile_rows + skipped;
  }

  PHYLOJAX_THREAD void up() const {
    if (count_ <= 0) return;
    each_group([&](int first, int j) {
      Real joined[kGroup];
      for (int k = 0; k < kGroup; ++k) {
        joined[k] = child(first + k, 0)[j] * child(first + k, 1)[j];
      }
      for (int k = 0; k < kGroup; ++k) below(first + k)[j] = joined[k];
    });
    team_.wait();
    team_.each(count_, [&](int row) {
      const int32_t before = exponent_below(row);
      p_.exponents[chain_][first_ + row] = before + rescale(below(row));
    });
    team_.wait();
    each_group([&](int first, int i) {
      Real sums[kGroup] = {};
      multiply(below(first), i, sums);
      for (int k = 0; k < kGroup; ++k) {
        if (first + k < count_) p_.rows[chain_][(first_ + first + k) * states() + i] = sums[k];
      }
    });
    team_.wait();
  }

  PHYLOJAX_THREAD void down() const {
    if (count_ <= 0) return;
    each_group([&](int first, int j) {
      Real joined[kGroup], given[kGroup];
      int shift[kGroup];
      for (int k = 0; k < kGroup; ++k) {
        const int64_t own = first_ + clamped(first + k);
        joined[k] = child(first + k, 0)[j] * child(first + k, 1)[j];
        given[k] = p_.adjoints[chain_][own * states() + j];
        shift[k] = p_.exponents[chain_][own] - exponent_below(first + k);
      }
      for (int k = 0; k < kGroup; ++k) {
        below(first + k)[j] = joined[k];
        above(first + k)[j] = given[k] * ldexp(Real{1}, -shift[k]);
      }
    });
    team_.wait();
    each_group([&](int first, int j) { scatter(first, j); });
    sum_outer_products();
    team_.wait();
  }

 private:
  PHYLOJAX_THREAD int states() const { return kStates ? kStates : p_.n.states; }
  // Odd, so that the rows in the scratch start in different banks.
  PHYLOJAX_THREAD int stride() const { return states() | 1; }
  PHYLOJAX_THREAD Real* below(int row) const { return scratch_ + row * stride(); }
  PHYLOJAX_THREAD Real* above(int row) const { return below(p_.n.task_rows + row); }

  // The last group repeats its last row, so that no load waits for a branch.
  PHYLOJAX_THREAD int clamped(int row) const { return row < count_ ? row : count_ - 1; }

  // Counted from the end of the table.
  PHYLOJAX_THREAD int32_t source(int row, int side) const {
    return sources_[side * p_.n.tiles * p_.n.tile_rows + clamped(row)] - p_.n.symbols;
  }
  PHYLOJAX_THREAD const Real* child(int row, int side) const {
    const int32_t at = source(row, side);
    return at < 0 ? p_.table[chain_] + (at + p_.n.symbols) * states()
                  : p_.rows[chain_] + (of_class_ + at) * states();
  }
  PHYLOJAX_THREAD int32_t exponent_below(int row) const {
    const int32_t left = source(row, 0), right = source(row, 1);
    const int32_t* exponents = p_.exponents[chain_] + of_class_;
    return (left < 0 ? 0 : exponents[left]) + (right < 0 ? 0 : exponents[right]);
  }

  template <class F>
  PHYLOJAX_THREAD void each_group(F visit) const {
    team_.each((count_ + kGroup - 1) / kGroup * states(),
               [&](int k) { visit(k / states() * kGroup, k % states()); });
  }

  // Brings the largest entry to between 1 and 2, and gives the exponent that was taken out.
  PHYLOJAX_THREAD int rescale(Real* row) const {
    constexpr int kLeast = sizeof(Real) == 4 ? -126 : -1022;  // or the factor would overflow
    Real size = 0;
    for (int j = 0; j < states(); ++j) size = row[j] > size ? row[j] : size;
    int shift = 1;
    if (size > 0) frexp(size, &shift);
    shift = shift > kLeast ? shift - 1 : kLeast;
    const Real factor = ldexp(Real{1}, -shift);
    for (int j = 0; j < states(); ++j) row[j] *= factor;
    return shift;
  }

  // A group of rows times one column. Neighbouring threads read neighbouring entries.
  PHYLOJAX_THREAD void multiply(const Real* rows, int column, Real (&sums)[kGroup]) const {
    const Real* entries = p_.matrices[chain_] + matrix_ + column;
#pragma unroll 8
    for (int j = 0; j < states(); ++j) {
      const Real entry = entries[j * states()];
      for (int k = 0; k < kGroup; ++k) sums[k] += entry * rows[k * stride() + j];
    }
  }

  PHYLOJAX_THREAD void scatter(int first, int j) const {
    Real sums[kGroup] = {};
    multiply(above(first), j, sums);
    const int32_t ones = -p_.n.symbols;  // the table's first row
    for (int side = 0; side < 2; ++side) {
      int32_t at[kGroup];
      Real shares[kGroup];
      for (int k = 0; k < kGroup; ++k) {
        at[k] = first + k < count_ ? source(first + k, side) : ones;
        shares[k] = sums[k] * child(first + k, 1 - side)[j];
      }
      for (int k = 0; k < kGroup; ++k) {
        if (at[k] >= 0) {
          team_.add(p_.adjoints[chain_] + (of_class_ + at[k]) * states() + j, shares[k]);
        } else if (p_.by_table.first && at[k] > ones) {
          const int64_t row = int64_t{class_} * p_.n.symbols + at[k] - ones;
          team_.add(p_.by_table[chain_] + row * states() + j, shares[k]);
        }
      }
    }
  }

  // With many states, a thread sums a square of entries, which takes fewer loads for each.
  PHYLOJAX_THREAD void sum_outer_products() const {
    constexpr int kSide = kStates ? 1 : 2;
    const int step = (states() + kSide - 1) / kSide;
    team_.each(step * step, [&](int k) {
      int i[kSide], j[kSide];
      for (int a = 0; a < kSide; ++a) i[a] = k / step + a * step, j[a] = k % step + a * step;
      Real sums[kSide][kSide] = {};
      const auto last = [&](int index) { return index < states() ? index : states() - 1; };
#pragma unroll 4
      for (int row = 0; row < count_; ++row) {
        for (int a = 0; a < kSide; ++a) {
          for (int b = 0; b < kSide; ++b)
            sums[a][b] += above(row)[last(i[a])] * below(row)[last(j[b])];
        }
      }
      for (int a = 0; a < kSide; ++a) {
        for (int b = 0; b < kSide; ++b) {
          if (i[a] >= states() || j[b] >= states()) continue;
          team_.add(p_.by_matrices[chain_] + matrix_ + i[a] * states() + j[b], sums[a][b]);
        }
      }
    });
  }

  const Problem<Real>& p_;
  const Team team_;
  Real* const scratch_;
  const int32_t* sources_;
  int64_t matrix_, of_class_, first_;
  int class_, chain_, count_;
};

enum class Way { kUp, kDown };

// All the tasks of one step must be done before any of the next starts.
template <Way kWay, int kStates, class Real, class Team>
PHYLOJAX_THREAD void run_task(const Problem<Real>& problem, Team team, Real* scratch, int step,
                              uint32_t number) {
  const int batch = kWay == Way::kUp ? step : problem.n.batches - 1 - step;
  const Task<Real, kStates, Team> task(problem, team, scratch, batch, number);
  if constexpr (kWay == Way::kUp) task.up();
  if constexpr (kWay == Way::kDown) task.down();
}

}  // namespace phylojax::cuda
