// Any number of states, one class at a time. States lie along the vector, matrices are stored
// transposed, and a step is a matrix product over a chunk of rows.
#pragma once

#include <array>

#include "layout.h"
#include "product.h"
#include "scratch.h"
#include "squares.h"

namespace phylojax {

template <class T, int64_t kStates>
class Wide : Width<T, kStates> {
  using Width<T, kStates>::width;

 public:
  using Real = T;
  using Squares = LargeSquares<kStates>;
  static constexpr int kClasses = 1;
  static constexpr bool kHasTangents = false;
  const int64_t row_size = width, matrix_size;

  Wide(int64_t states, int64_t symbols, Scratch& scratch)
      : Width<T, kStates>(states),
        matrix_size(states * width),
        states_(states),
        only_(scratch.take<int64_t>(symbols)),
        chunk_(scratch.take<Real>(4 * kChunk * width)),
        transposed_(scratch.take<Real>(2 * matrix_size)),
        padding_(by_lane<Part>([&](int i) { return width - kWidth + i >= states_; })) {}

  // Sets of states are mostly single ones, which need no product.
  PHYLOJAX_APART void show(const double* table, int64_t count, bool are_sets) {
    table_ = table, are_sets_ = are_sets;
    for (int64_t symbol = 0; are_sets && symbol < count; ++symbol) {
      const double* row = table + symbol * states_;
      const bool plain = std::count(row, row + states_, 0.0) == states_ - 1;
      const int64_t state = std::find(row, row + states_, 1.0) - row;
      only_[symbol] = plain && state < states_ ? state : -1;
    }
  }

  void select(int) {}
  int64_t used(int64_t count) const { return count * width; }
  int64_t at(int64_t, int64_t row, int, int64_t state) const { return row * width + state; }

  void take(const double* matrix, bool flipped, Real* out) const {
    convert(matrix, Width<double, kStates>(states_).width, flipped, out, width);
  }

  void give(const Real* gradient, bool flipped, double* out) const {
    convert(gradient, width, flipped, out, Width<double, kStates>(states_).width);
  }

  // For each symbol, the sum of the matrix rows of the states that it allows.
  PHYLOJAX_KERNEL Real tip(const Pair* pairs, Rows<Real> rows, const Real* matrix) const {
    if (are_sets_) {
      std::fill_n(rows.values, rows.count * width, Real{});
      for (int64_t i = 0; i < rows.count; ++i) {
        for_states(pairs[i].left, [&](int64_t first, Real weight) {
          add(weight, matrix + first, rows.values + i * width);
        });
      }
    } else {
      in_chunks(pairs, rows.count, [&](int64_t first, int64_t count) {
        times(chunk_, count, matrix).template into<false>(rows.values + first * width);
      });
    }
    return least_of_lanes(least(rows.values, rows.count, 1 - Part{}));
  }

  PHYLOJAX_APART void reverse_table(const Pair* pairs, Rows<Real> rows, const Real* matrix,
                                    std::array<bool, 1> counts, double* __restrict gradient) const {
    if (!counts[0]) return;
    transpose(states_, width, matrix, transposed_);
    for (int64_t first = 0; first < rows.count; first += kChunk) {
      const int64_t count = std::min(kChunk, rows.count - first);
      times(rows.adjoints + first * width, count, transposed_).template into<false>(chunk_);
      for (int64_t i = 0; i < count; ++i) {
        double* out = gradient + pairs[first + i].left * states_;
        for (int64_t s = 0; s < states_; ++s) out[s] += chunk_[i * width + s];
      }
    }
  }

  PHYLOJAX_KERNEL void reverse_tip(const Pair* pairs, Rows<Real> rows, Real* gradient) const {
    std::fill_n(gradient, matrix_size, Real{});
    if (are_sets_) {
      for (int64_t i = 0; i < rows.count; ++i) {
        for_states(pairs[i].left, [&](int64_t first, Real weight) {
          add(weight, rows.adjoints + i * width, gradient + first);
        });
      }
    } else {
      in_chunks(pairs, rows.count, [&](int64_t first, int64_t count) {
        add_outer(chunk_, rows.adjoints + first * width, count, gradient);
      });
    }
    std::fill_n(rows.adjoints, rows.count * width, Real{});
  }

  template <bool kBranch>
  PHYLOJAX_KERNEL Real join(const Step<Real> step, const Real* matrix) const {
    Part smallest = 1 - Part{};
    for (int64_t first = 0; first < step.out.count; first += kChunk) {
      const int64_t count = std::min(kChunk, step.out.count - first);
      Real* out = step.out.values + first * width;
      products(step, first, count, kBranch ? chunk_ : out);
      if (!kBranch) {
        smallest = least(out, count, smallest);
        continue;
      }
      times(chunk_, count, matrix)
          .each(chunk_ + kChunk * width, [&](int64_t row, int64_t k, Part x) PHYLOJAX_LAMBDA {
            if (k * sizeof(Real) % 64 == 0) __builtin_prefetch(out + (row + kChunk) * width + k, 1);
            store(out + row * width + k, x);
            smallest = smaller_size(smallest, k == width - kWidth ? x + padding_ : x);
          });
    }
    return least_of_lanes(smallest);
  }

  // Moves the adjoints to the children, and sets `gradient` to the derivative by the matrix.
  template <bool kBranch>
  PHYLOJAX_KERNEL void reverse_join(const Step<Real> step, const Real* matrix,
                                    Real* gradient) const {
    if (kBranch) {
      transpose(states_, width, matrix, transposed_);
      std::fill_n(gradient, matrix_size, Real{});
    }
    for (int64_t first = 0; first < step.out.count; first += kChunk) {
      const int64_t count = std::min(kChunk, step.out.count - first);
      Real* adjoints = step.out.adjoints + first * width;
      auto scatter = [&, pairs = step.pairs + first](int64_t row, int64_t k,
                                                     Part x) PHYLOJAX_LAMBDA {
        // The kept rows have long left the cache. Those of the next chunk arrive meanwhile.
        const Pair next = pairs[std::min(row + kChunk, step.out.count - 1 - first)];
        if (k * sizeof(Real) % 64 == 0) {
          __builtin_prefetch(step.left.values + next.left * width + k);
          __builtin_prefetch(step.right.values + next.right * width + k);
        }
        const int64_t l = pairs[row].left * width + k, r = pairs[row].right * width + k;
        increase(step.left.adjoints + l, x * load<Part>(step.right.values + r));
        increase(step.right.adjoints + r, x * load<Part>(step.left.values + l));
      };
      if (kBranch) {
        products(step, first, count, chunk_);
        add_outer(chunk_, adjoints, count, gradient);
        times(adjoints, count, transposed_).each(chunk_, scatter);
      } else {
        for (int64_t k = 0; k < count * width; k += kWidth)
          scatter(k / width, k % width, load<Part>(adjoints + k));
      }
      std::fill_n(adjoints, count * width, Real{});
    }
  }

  // `changes` are the tangents of the step's rows. That of a matrix follows it.
  template <bool kBranch>
  void join_tangents(const Step<Real> step, const Step<Real> changes, const Real* matrix) const {
    Real* change = chunk_ + kChunk * width;
    for (int64_t first = 0; first < step.out.count; first += kChunk) {
      const int64_t count = std::min(kChunk, step.out.count - first);
      Real* out = changes.out.values + first * width;
      products(step, changes, first, count, chunk_, kBranch ? change : out);
      if (!kBranch) continue;
      times(change, count, matrix).template into<false>(out);
      times(chunk_, count, matrix + matrix_size).template into<true>(out);
    }
  }

  template <bool kBranch>
  void reverse_join_with_tangents(const Step<Real> step, const Step<Real> changes,
                                  const Real* matrix, Real* gradient) const {
    for (int64_t at = 0; kBranch && at < 2 * matrix_size; at += matrix_size) {
      transpose(states_, width, matrix + at, transposed_ + at);
      std::fill_n(gradient + at, matrix_size, Real{});
    }
    Real *change = chunk_ + kChunk * width, *spare = change + kChunk * width;
    for (int64_t first = 0; first < step.out.count; first += kChunk) {
      const int64_t count = std::min(kChunk, step.out.count - first);
      Real *given = step.out.adjoints + first * width,
           *moved = changes.out.adjoints + first * width;
      Real *by_row = kBranch ? spare : given,
           *its_change = kBranch ? spare + kChunk * width : moved;
      if (kBranch) {
        products(step, changes, first, count, chunk_, change);
        add_outer(chunk_, given, count, gradient);
        add_outer(chunk_, moved, count, gradient + matrix_size);
        add_outer(change, given, count, gradient + matrix_size);
        times(given, count, transposed_).template into<false>(by_row);
        times(moved, count, transposed_).template into<false>(its_change);
        times(given, count, transposed_ + matrix_size).template into<true>(its_change);
      }
      each_vector(step.pairs + first, count, [&](int64_t at, int64_t l, int64_t r) {
        const Part a = load<Part>(by_row + at), b = load<Part>(its_change + at);
        const Part x = load<Part>(step.left.values + l), y = load<Part>(step.right.values + r);
        increase(step.left.adjoints + l, a * y);
        increase(step.right.adjoints + r, a * x);
        increase(changes.left.adjoints + l, b * y + a * load<Part>(changes.right.values + r));
        increase(changes.right.adjoints + r, b * x + a * load<Part>(changes.left.values + l));
      });
      std::fill_n(given, count * width, Real{});
      std::fill_n(moved, count * width, Real{});
    }
  }

  void meet(const Step<Real> step, double* terms, int64_t) const {
    for (int64_t i = 0; i < step.out.count; ++i) {
      Part sum{};
      each_vector(step.pairs + i, 1, [&](int64_t, int64_t l, int64_t r) {
        sum += load<Part>(step.left.values + l) * load<Part>(step.right.values + r);
      });
      terms[i] += sum_of_lanes(sum);
    }
  }

  void reverse_meet(const Step<Real> step, const double* slopes, int64_t) const {
    for (int64_t i = 0; i < step.out.count; ++i) {
      const int64_t l = step.pairs[i].left * width, r = step.pairs[i].right * width;
      add(slopes[i], step.right.values + r, step.left.adjoints + l);
      add(slopes[i], step.left.values + l, step.right.adjoints + r);
    }
  }

  PHYLOJAX_APART void rescale(Rows<Real> rows, Real ceiling, Real* factors) const {
    for (int64_t i = 0; i < rows.count; ++i) {
      Part size{};
      for (int64_t k = 0; k < width; k += kWidth) {
        size = larger(size, load<Part>(rows.values + i * width + k));
      }
      factors[i] = Range<Real>::factor(greatest_of_lanes(size), ceiling);
    }
    multiply(rows.values, rows.count, factors);
  }

  PHYLOJAX_APART void multiply(Real* rows, int64_t count, const Real* factors) const {
    for (int64_t i = 0; i < count; ++i, rows += width) {
      const Real factor = factors[i];
      for (int64_t k = 0; k < width; k += kWidth) store(rows + k, load<Part>(rows + k) * factor);
    }
  }

  void weigh(Rows<Real> rows, const Real* weights, double* terms, int64_t) const {
    for (int64_t i = 0; i < rows.count; ++i) {
      Part sum{};
      for (int64_t k = 0; k < width; k += kWidth) {
        sum += load<Part>(weights + k) * load<Part>(rows.values + i * width + k);
      }
      terms[i] = sum_of_lanes(sum);
    }
  }

  void reverse_weigh(Rows<Real> rows, const Real* weights, const double* slopes, int64_t,
                     Real* gradient) const {
    std::fill_n(gradient, width, Real{});
    for (int64_t i = 0; i < rows.count; ++i) {
      const Real slope = slopes[i];
      add(slope, rows.values + i * width, gradient);
      for (int64_t k = 0; k < width; k += kWidth) {
        store(rows.adjoints + i * width + k, load<Part>(weights + k) * slope);
      }
    }
  }

  template <int kCount>
  PHYLOJAX_KERNEL void meet_three(const Meeting<Real> at, const Real* const* thirds,
                                  double* const* terms, int64_t) const {
    for (int64_t i = 0; i < at.count; ++i) {
      Part sums[kCount] = {};
      each_vector(at.pairs + i, 1, [&](int64_t s, int64_t l, int64_t r) {
        const Part both = load<Part>(at.left.values + l) * load<Part>(at.right.values + r) *
                          load<Part>(at.weights + s);
        PHYLOJAX_UNROLL
        for (int k = 0; k < kCount; ++k)
          sums[k] += both * load<Part>(thirds[k] + at.index[i] * width + s);
      });
      PHYLOJAX_UNROLL
      for (int k = 0; k < kCount; ++k) terms[k][i] = sum_of_lanes(sums[k]);
    }
  }

 private:
  using Part = VectorOf<Real>;
  static constexpr int kWidth = kLanesOf<Real>;
  static constexpr int64_t kChunk = 24;  // a multiple of every tile height of Product

  template <class From, class To>
  PHYLOJAX_APART void convert(const From* from, int64_t from_width, bool flipped, To* __restrict to,
                              int64_t to_width) const {
    if constexpr (std::is_same_v<From, To>) {
      if (flipped) return transpose(states_, width, from, to);
    }
    const int64_t shared = flipped ? states_ : std::min(from_width, to_width);
    for (int64_t i = 0; i < states_; ++i, to += to_width) {
      if (flipped) {
        for (int64_t j = 0; j < shared; ++j) to[j] = from[j * from_width + i];
      } else {
        for (int64_t j = 0, end = std::min(from_width, to_width); j < end; j += kLanes) {
          store_as(to + j, load_as<Vector>(from + i * from_width + j));
        }
      }
      for (int64_t j = shared; j < to_width; ++j) to[j] = 0;
    }
  }

  Product<Real, kStates> times(const Real* rows, int64_t count, const Real* matrix) const {
    return {*this, rows, width, 1, matrix, count, states_};
  }

  // Adds the outer products of two lists of rows to a matrix.
  void add_outer(const Real* a, const Real* b, int64_t count, Real* matrix) const {
    Product<Real, kStates>{*this, a, 1, width, b, states_, count}.template into<true>(matrix);
  }

  // Calls visit(place among these rows, in the left child's, in the right child's).
  template <class F>
  PHYLOJAX_INLINE void each_vector(const Pair* pairs, int64_t count, F visit) const {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t l = pairs[i].left * width, r = pairs[i].right * width;
      for (int64_t k = 0; k < width; k += kWidth) visit(i * width + k, l + k, r + k);
    }
  }

  PHYLOJAX_INLINE void products(const Step<Real>& step, int64_t first, int64_t count,
                                Real* out) const {
    each_vector(step.pairs + first, count, [&](int64_t at, int64_t l, int64_t r) {
      store(out + at, load<Part>(step.left.values + l) * load<Part>(step.right.values + r));
    });
  }

  void products(const Step<Real> step, const Step<Real> changes, int64_t first, int64_t count,
                Real* out, Real* change) const {
    each_vector(step.pairs + first, count, [&](int64_t at, int64_t l, int64_t r) {
      const Part x = load<Part>(step.left.values + l), y = load<Part>(step.right.values + r);
      store(out + at, x * y);
      store(change + at,
            load<Part>(changes.left.values + l) * y + x * load<Part>(changes.right.values + r));
    });
  }

  PHYLOJAX_INLINE static void increase(Real* sum, Part x) { store(sum, load<Part>(sum) + x); }

  PHYLOJAX_INLINE Part least(const Real* rows, int64_t count, Part smallest) const {
    for (; count > 0; --count, rows += width) {
      Part own = load<Part>(rows + width - kWidth) + padding_;
      for (int64_t k = 0; k < width - kWidth; k += kWidth)
        own = smaller_size(own, load<Part>(rows + k));
      smallest = smaller_size(smallest, own);
    }
    return smallest;
  }

  // Calls visit(first row, number of rows) with a tip's rows of the table in `chunk_`.
  template <class F>
  void in_chunks(const Pair* pairs, int64_t rows, F visit) const {
    for (int64_t first = 0; first < rows; first += kChunk) {
      const int64_t count = std::min(kChunk, rows - first);
      for (int64_t i = 0; i < count; ++i) {
        const double* from = table_ + pairs[first + i].left * states_;
        for (int64_t s = 0; s < states_; ++s) chunk_[i * width + s] = from[s];
      }
      visit(first, count);
    }
  }

  // Calls visit(start of the state's matrix row, weight) for the states of a symbol.
  template <class F>
  PHYLOJAX_INLINE void for_states(int64_t symbol, F visit) const {
    if (only_[symbol] >= 0) return visit(only_[symbol] * width, Real{1});
    for (int64_t s = 0; s < states_; ++s) visit(s * width, table_[symbol * states_ + s]);
  }

  PHYLOJAX_INLINE void add(Real weight, const Real* from, Real* to) const {
    for (int64_t k = 0; k < width; k += kWidth) increase(to + k, weight * load<Part>(from + k));
  }

  const int64_t states_;
  const double* table_ = nullptr;
  bool are_sets_ = true;
  int64_t* only_;              // [symbol], its state if it is unambiguous
  Real *chunk_, *transposed_;  // with room for tangents
  const Part padding_;         // 1 at the states of the last vector that do not exist
};

}  // namespace phylojax
