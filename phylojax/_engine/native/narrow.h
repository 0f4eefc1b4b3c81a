// Up to four states. A line holds all the states of a few classes, and fills one cache line. A
// node's rows are stored a plane at a time: all their first lines, and then all their second.
//
// A line has the states 0 and 1 of each class, and then the states 2 and 3. A matrix is four
// diagonals: entry i of diagonal k is P[i][i ^ k]. A product then takes only swaps of neighbours
// and of whole vectors, and the matrix and its gradient stay in registers.
#pragma once

#include <array>

#include "layout.h"
#include "scratch.h"
#include "squares.h"

namespace phylojax {

template <class T>
class Narrow {
 public:
  using Real = T;
  using Squares = SmallSquares;
  using Cell = Squares::Cell;
  static constexpr int kClasses = Squares::kClasses;
  static constexpr bool kHasTangents = false;
  static constexpr int64_t row_size = 4 * kClasses, matrix_size = 4 * row_size;

  Narrow(int64_t states, int64_t symbols, Scratch& scratch)
      : states_(states), symbols_(scratch.take<Line>(symbols)) {
    padding_ = Line::of([&](int s) { return s >= states_; });
  }

  PHYLOJAX_APART void show(const double* table, int64_t count, bool) {
    for (int64_t symbol = 0; states_ == 4 && symbol < count; ++symbol) {
      Line::of([&](int s) { return table[symbol * 4 + s]; }).put(symbols_[symbol]);
    }
    for (int64_t symbol = 0; states_ < 4 && symbol < count; ++symbol) {
      symbols_[symbol] =
          Line::of([&](int s) { return s < states_ ? table[symbol * states_ + s] : 0; });
    }
  }

  void select(int classes) { planes_ = (classes + kPerLine - 1) / kPerLine; }

  int64_t used(int64_t count) const { return planes_ * count * kSize; }

  static int64_t at(int64_t count, int64_t row, int c, int64_t state) {
    return (c / kPerLine * count + row) * kSize + place(c, state);
  }

  static void take(const Cell* matrix, bool flipped, Real* __restrict out) {
    flipped ? take<true>(matrix, out) : take<false>(matrix, out);
  }

  // Gradients are summed by the diagonals of the transposed matrix.
  static void give(const Real* gradient, bool flipped, Cell* __restrict out) {
    flipped ? give<false>(gradient, out) : give<true>(gradient, out);
  }

  PHYLOJAX_KERNEL Real tip(const Pair* pairs, Rows<Real> rows, const Real* matrix) const {
    return each_plane(matrix, [&](int p, const Matrix& own, Line& least) {
      Line* out = plane(rows.values, rows.count, p);
      for (int64_t i = 0; i < rows.count; ++i) {
        const Line result = own.times(symbols_[pairs[i].left].swaps());
        least = result.least(least);
        result.put(out[i]);
      }
    });
  }

  PHYLOJAX_KERNEL void reverse_table(const Pair* pairs, Rows<Real> rows, const Real* matrix,
                                     std::array<bool, kClasses> counts,
                                     double* __restrict gradient) const {
    for (int p = 0; p < planes_; ++p) {
      const Line* adjoints = plane(rows.adjoints, rows.count, p);
      const Matrix transposed = reinterpret_cast<const Matrix*>(matrix)[p].transposed();
      const Line counted = Line::by_class([&](int c) { return counts[p * kPerLine + c]; });
      for (int64_t i = 0; i < rows.count; ++i) {
        const Line own =
            Line::each([&](int v) { return counted.x[v] > 0 ? adjoints[i].x[v] : Part{}; });
        const Line below = transposed.times(own.swaps());
        double* out = gradient + pairs[i].left * states_;
        PHYLOJAX_UNROLL
        for (int s = 0; s < 4; ++s) {
          Real sum = below[place(0, s)];
          PHYLOJAX_UNROLL
          for (int c = 1; c < kPerLine; ++c) sum += below[place(c, s)];
          if (s < states_) out[s] += sum;
        }
      }
    }
  }

  PHYLOJAX_KERNEL void reverse_tip(const Pair* pairs, Rows<Real> rows, Real* gradient) const {
    for (int p = 0; p < planes_; ++p) {
      Line* adjoints = plane(rows.adjoints, rows.count, p);
      Matrix sums{};
      for (int64_t i = 0; i < rows.count; ++i) {
        sums.add(adjoints[i].swaps(), symbols_[pairs[i].left]);
        Line{}.put(adjoints[i]);
      }
      sums.put(gradient, p);
    }
  }

  template <bool kBranch>
  PHYLOJAX_KERNEL Real join(const Step<Real> step, const Real* matrix) const {
    return each_plane(matrix, [&](int p, const Matrix& own, Line& least) {
      const auto [left, right, out, by_left, by_right, adjoints] = Lines(step, p);
      for (int64_t i = 0; i < step.out.count; ++i) {
        const Line row = left[step.pairs[i].left] * right[step.pairs[i].right];
        const Line result = kBranch ? own.times(row.swaps()) : row;
        least = result.least(least);
        result.put(out[i]);
      }
    });
  }

  // Moves the adjoints to the children, and sets `gradient` to the derivative by the matrix.
  template <bool kBranch>
  PHYLOJAX_KERNEL void reverse_join(const Step<Real> step, const Real* matrix,
                                    Real* gradient) const {
    for (int p = 0; p < planes_; ++p) {
      const auto [left, right, out, by_left, by_right, adjoints] = Lines(step, p);
      const Matrix transposed = reinterpret_cast<const Matrix*>(matrix)[p].transposed();
      Matrix sums{};
      for (int64_t i = 0; i < step.out.count; ++i) {
        const size_t l = step.pairs[i].left, r = step.pairs[i].right;
        const Matrix given = adjoints[i].swaps();
        Line{}.put(adjoints[i]);
        PHYLOJAX_UNROLL
        for (int v = 0; v < kVectors; ++v) {  // a vector at a time, or registers would run out
          const Part x = left[l].x[v], y = right[r].x[v], row = x * y;
          Part by_row = given.d[0].x[v];
          if (kBranch) {
            PHYLOJAX_UNROLL
            for (int k = 0; k < 4; ++k) {
              const Part swapped = given.d[k].x[v];
              sums.d[k].x[v] += swapped * row;
              by_row = k ? by_row + transposed.d[k].x[v] * swapped : transposed.d[0].x[v] * swapped;
            }
          }
          by_left[l].x[v] += by_row * y;
          by_right[r].x[v] += by_row * x;
        }
      }
      if (kBranch) sums.put(gradient, p);
    }
  }

  // `changes` are the tangents of the step's rows. That of a matrix follows it.
  template <bool kBranch>
  PHYLOJAX_KERNEL void join_tangents(const Step<Real> step, const Step<Real> changes,
                                     const Real* matrix) const {
    for (int p = 0; p < planes_; ++p) {
      const Lines own(step, p), by(changes, p);
      const Matrix* matrices = reinterpret_cast<const Matrix*>(matrix) + p;
      for (int64_t i = 0; i < step.out.count; ++i) {
        const size_t l = step.pairs[i].left, r = step.pairs[i].right;
        const Line row = own.left[l] * own.right[r];
        const Line change = by.left[l] * own.right[r] + own.left[l] * by.right[r];
        (kBranch ? matrices[0].times(change.swaps()) + matrices[kPlanes].times(row.swaps())
                 : change)
            .put(by.out[i]);
      }
    }
  }

  template <bool kBranch>
  PHYLOJAX_KERNEL void reverse_join_with_tangents(const Step<Real> step, const Step<Real> changes,
                                                  const Real* matrix, Real* gradient) const {
    for (int p = 0; p < planes_; ++p) {
      const Lines own(step, p), by(changes, p);
      const Matrix* matrices = reinterpret_cast<const Matrix*>(matrix) + p;
      const Matrix transposed = matrices[0].transposed(), moved = matrices[kPlanes].transposed();
      Matrix sums{};
      for (int64_t i = 0; i < step.out.count; ++i) {
        const size_t l = step.pairs[i].left, r = step.pairs[i].right;
        const Matrix given = own.adjoints[i].swaps(), change = by.adjoints[i].swaps();
        Line{}.put(by.adjoints[i]);
        PHYLOJAX_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const Part x = own.left[l].x[v], y = own.right[r].x[v];
          const Part dx = by.left[l].x[v], dy = by.right[r].x[v];
          Part by_row = given.d[0].x[v], its_change = change.d[0].x[v];
          if (kBranch) {
            by_row = transposed.times(given, v);
            its_change = transposed.times(change, v) + moved.times(given, v);
            PHYLOJAX_UNROLL
            for (int k = 0; k < 4; ++k) {
              sums.d[k].x[v] += change.d[k].x[v] * (x * y);
              sums.d[k].x[v] += given.d[k].x[v] * (dx * y + x * dy);
            }
          }
          by.by_left[l].x[v] += its_change * y + by_row * dy;
          by.by_right[r].x[v] += its_change * x + by_row * dx;
        }
      }
      if (kBranch) sums.put(gradient, kPlanes + p);
    }
    reverse_join<kBranch>(step, matrix, gradient);
  }

  // It adds to the terms. Those of the next class lie `stride` further on.
  PHYLOJAX_KERNEL void meet(const Step<Real> step, double* __restrict terms, int64_t stride) const {
    for (int p = 0; p < planes_; ++p) {
      const Lines own(step, p);
      for (int64_t i = 0; i < step.out.count; ++i) {
        const Line row = own.left[step.pairs[i].left] * own.right[step.pairs[i].right];
        const Line sums = row.across([](Part a, Part b) { return a + b; });
        PHYLOJAX_UNROLL
        for (int c = 0; c < kPerLine; ++c) terms[(p * kPerLine + c) * stride + i] += sums[2 * c];
      }
    }
  }

  PHYLOJAX_KERNEL void reverse_meet(const Step<Real> step, const double* __restrict slopes,
                                    int64_t stride) const {
    for (int p = 0; p < planes_; ++p) {
      const Lines own(step, p);
      for (int64_t i = 0; i < step.out.count; ++i) {
        const size_t l = step.pairs[i].left, r = step.pairs[i].right;
        const double* first = slopes + p * kPerLine * stride + i;
        const Line slope = Line::by_class([&](int c) { return first[c * stride]; });
        (own.by_left[l] + slope * own.right[r]).put(own.by_left[l]);
        (own.by_right[r] + slope * own.left[l]).put(own.by_right[r]);
      }
    }
  }

  PHYLOJAX_KERNEL void rescale(Rows<Real> rows, Real ceiling, Real* __restrict factors) const {
    for (int p = 0; p < planes_; ++p) {
      Line* lines = plane(rows.values, rows.count, p);
      for (int64_t i = 0; i < rows.count; ++i) {
        const Line row = lines[i].swapped(0),
                   sizes = row.across([](Part a, Part b) { return larger(a, b); });
        const Line own =
            Line::each([&](int v) { return Range<Real>::factor(sizes.x[v], ceiling); });
        (row * own).put(lines[i]);
        own.put_classes(factors + i * kClasses + p * kPerLine);
      }
    }
  }

  PHYLOJAX_KERNEL void multiply(Real* rows, int64_t count, const Real* __restrict factors) const {
    for (int p = 0; p < planes_; ++p) {
      Line* lines = plane(rows, count, p);
      for (int64_t i = 0; i < count; ++i) {
        const Real* own = factors + i * kClasses + p * kPerLine;
        (lines[i] * Line::by_class([&](int c) { return own[c]; })).put(lines[i]);
      }
    }
  }

  // `weights` is one row.
  PHYLOJAX_KERNEL void weigh(Rows<Real> rows, const Real* weights, double* __restrict terms,
                             int64_t stride) const {
    for (int p = 0; p < planes_; ++p) {
      const Line *lines = plane(rows.values, rows.count, p), own = *plane(weights, 1, p);
      for (int64_t i = 0; i < rows.count; ++i) {
        const Line sums = (lines[i] * own).across([](Part a, Part b) { return a + b; });
        PHYLOJAX_UNROLL
        for (int c = 0; c < kPerLine; ++c) terms[(p * kPerLine + c) * stride + i] = sums[2 * c];
      }
    }
  }

  PHYLOJAX_KERNEL void reverse_weigh(Rows<Real> rows, const Real* weights,
                                     const double* __restrict slopes, int64_t stride,
                                     Real* gradient) const {
    for (int p = 0; p < planes_; ++p) {
      const Line *lines = plane(rows.values, rows.count, p), own = *plane(weights, 1, p);
      Line *adjoints = plane(rows.adjoints, rows.count, p), sum{};
      for (int64_t i = 0; i < rows.count; ++i) {
        const double* first = slopes + p * kPerLine * stride + i;
        const Line slope = Line::by_class([&](int c) { return first[c * stride]; });
        sum = Line::each([&](int v) { return sum.x[v] + slope.x[v] * lines[i].x[v]; });
        (slope * own).put(adjoints[i]);
      }
      *plane(gradient, 1, p) = sum;
    }
  }

  // Sets terms[k] for each form k of the third message. The next class's lie `stride` further on.
  template <int kCount>
  PHYLOJAX_KERNEL void meet_three(const Meeting<Real> at, const Real* const* thirds,
                                  double* const* terms, int64_t stride) const {
    for (int p = 0; p < planes_; ++p) {
      const Line *left = plane(at.left.values, at.left.count, p),
                 weights = *plane(at.weights, 1, p),
                 *right = plane(at.right.values, at.right.count, p), *third[kCount];
      double* out[kCount];
      for (int k = 0; k < kCount; ++k)
        third[k] = plane(thirds[k], at.third_rows, p), out[k] = terms[k] + p * kPerLine * stride;
      for (int64_t i = 0; i < at.count; i += kWidth) {
        Line both[kWidth];
        size_t rows[kWidth];
        PHYLOJAX_UNROLL
        for (int j = 0; j < kWidth; ++j) {
          both[j] = left[at.pairs[i + j].left] * right[at.pairs[i + j].right] * weights;
          rows[j] = at.index[i + j];
        }
        PHYLOJAX_UNROLL
        for (int k = 0; k < kCount; ++k) {
          put_sums([&](int j) PHYLOJAX_LAMBDA { return both[j] * third[k][rows[j]]; }, out[k] + i,
                   stride);
        }
      }
    }
  }

 private:
  using Part = VectorOf<Real>;
  static constexpr int kPerLine = std::min<int>(kClasses, 16 / sizeof(Real)), kSize = 4 * kPerLine;
  static constexpr int kWidth = kLanesOf<Real>, kVectors = kSize / kWidth, kHalf = kSize / 2;
  static constexpr int kPlanes = kClasses / kPerLine;

  static constexpr int place(int c, int64_t state) {
    return state / 2 * kHalf + c % kPerLine * 2 + state % 2;
  }

  struct Matrix;

  struct Line {
    Part x[kVectors];

    template <class F>
    PHYLOJAX_INLINE static Line each(F vector) {
      Line line;
      PHYLOJAX_UNROLL
      for (int v = 0; v < kVectors; ++v) line.x[v] = vector(v);
      return line;
    }
    template <class F>
    PHYLOJAX_INLINE static Line of(F by_state) {
      return each([&](int v) {
        return by_lane<Part>([&](int i) { return by_state((v * kWidth + i) / kHalf * 2 + i % 2); });
      });
    }
    template <class F>
    PHYLOJAX_INLINE static Line by_class(F value) {
      return each([&](int v) {
        return by_lane<Part>([&](int i) { return value((v * kWidth + i) % kHalf / 2); });
      });
    }
    // Vector v of the line in which the states i and i ^ k have changed places.
    PHYLOJAX_INLINE Part swapped(int k, int v) const {
      const int distance = place(0, k);
      return swap_lanes(x[v ^ distance / kWidth], distance % kWidth);
    }
    PHYLOJAX_INLINE Line swapped(int k) const {
      return each([&](int v) PHYLOJAX_LAMBDA { return swapped(k, v); });
    }
    PHYLOJAX_INLINE Matrix swaps() const {
      return {swapped(0), swapped(1), swapped(2), swapped(3)};
    }
    // Every state gets the result for its whole class.
    template <class F>
    PHYLOJAX_INLINE Line across(F combine) const {
      // Both halves come to the same, which the compiler cannot know.
      constexpr int kDistinct = std::max(kVectors / 2, 1);
      const Line pairs =
          each([&](int v) { return combine(x[v % kDistinct], swapped(2, v % kDistinct)); });
      return each([&](int v) { return combine(pairs.x[v], pairs.swapped(1, v)); });
    }
    PHYLOJAX_INLINE Line least(const Line& y) const {
      return each([&](int v) { return smaller_size(x[v], y.x[v]); });
    }
    PHYLOJAX_INLINE Line operator*(const Line& y) const {
      return each([&](int v) { return x[v] * y.x[v]; });
    }
    PHYLOJAX_INLINE Line operator+(const Line& y) const {
      return each([&](int v) { return x[v] + y.x[v]; });
    }
    // The value of state 0 in each class.
    PHYLOJAX_INLINE void put_classes(Real* to) const {
      const Part packed = shuffle(x[0], x[kVectors > 1], [](int c) { return c % kPerLine * 2; });
      std::memcpy(to, &packed, kPerLine * sizeof(Real));
    }
    PHYLOJAX_INLINE Real operator[](int i) const { return x[i / kWidth][i % kWidth]; }
    PHYLOJAX_INLINE void put(Line& to) const {
      PHYLOJAX_UNROLL
      for (int v = 0; v < kVectors; ++v) to.x[v] = x[v];
    }
  };

  struct Matrix {
    Line d[4];

    PHYLOJAX_INLINE Part times(const Matrix& swaps, int v) const {
      Part sum = d[0].x[v] * swaps.d[0].x[v];
      PHYLOJAX_UNROLL
      for (int k = 1; k < 4; ++k) sum += d[k].x[v] * swaps.d[k].x[v];
      return sum;
    }
    PHYLOJAX_INLINE Line times(const Matrix& swaps) const {
      return Line::each([&](int v) PHYLOJAX_LAMBDA { return times(swaps, v); });
    }
    PHYLOJAX_INLINE void add(const Matrix& swaps, const Line& row) {
      PHYLOJAX_UNROLL
      for (int k = 0; k < 4; ++k) {
        d[k] = Line::each([&](int v) { return d[k].x[v] + swaps.d[k].x[v] * row.x[v]; });
      }
    }
    PHYLOJAX_INLINE void put(Real* matrices, int p) const {
      PHYLOJAX_UNROLL
      for (int k = 0; k < 4; ++k) d[k].put(reinterpret_cast<Matrix*>(matrices)[p].d[k]);
    }
    PHYLOJAX_INLINE Matrix transposed() const {
      return {d[0].swapped(0), d[1].swapped(1), d[2].swapped(2), d[3].swapped(3)};
    }
  };

  static Line* plane(const Real* rows, int64_t count, int p) {
    return reinterpret_cast<Line*>(const_cast<Real*>(rows)) + p * count;
  }

  // The sums over the states of a vector's worth of lines of doubles, as a vector for each class.
  template <class F>
  PHYLOJAX_INLINE static void put_sums(F line, double* out, int64_t stride) {
    auto runs = [](Part a, Part b, int length, int which) PHYLOJAX_LAMBDA {  // every second run
      return shuffle(a, b, [&](int i) { return (i / length * 2 + which) * length + i % length; });
    };
    auto halves = [&](int v) PHYLOJAX_LAMBDA {  // four vectors hold two sums of each class and line
      if constexpr (kVectors == 1) {
        const Part a = line(2 * v).x[0], b = line(2 * v + 1).x[0];
        return runs(a, b, kHalf, 0) + runs(a, b, kHalf, 1);
      } else {
        constexpr int kEach = kVectors / 2;
        const Line own = line(v / kEach);
        return own.x[v % kEach] + own.x[v % kEach + kEach];
      }
    };
    auto sums = [&](Part a, Part b) PHYLOJAX_LAMBDA { return runs(a, b, 1, 0) + runs(a, b, 1, 1); };
    const Part first = sums(halves(0), halves(1)), second = sums(halves(2), halves(3));
    store(out, runs(first, second, 1, 0)), store(out + stride, runs(first, second, 1, 1));
  }

  // One plane of a step.
  struct Lines {
    const Line *left, *right;
    Line *out, *by_left, *by_right, *adjoints;

    PHYLOJAX_INLINE Lines(const Step<Real>& step, int p)
        : left(plane(step.left.values, step.left.count, p)),
          right(plane(step.right.values, step.right.count, p)),
          out(plane(step.out.values, step.out.count, p)),
          by_left(plane(step.left.adjoints, step.left.count, p)),
          by_right(plane(step.right.adjoints, step.right.count, p)),
          adjoints(plane(step.out.adjoints, step.out.count, p)) {}
  };

  template <class F>
  PHYLOJAX_INLINE Real each_plane(const Real* matrix, F visit) const {
    Line least = Line::of([](int) { return 1; });
    for (int p = 0; p < planes_; ++p) {
      const Matrix* own = reinterpret_cast<const Matrix*>(matrix) + p;
      visit(p,
            Matrix{own->d[0].swapped(0), own->d[1].swapped(0), own->d[2].swapped(0),
                   own->d[3].swapped(0)},
            least);
    }
    Part all = least.x[0] + padding_.x[0];
    PHYLOJAX_UNROLL
    for (int v = 1; v < kVectors; ++v) all = smaller(all, least.x[v] + padding_.x[v]);
    return least_of_lanes(all);
  }

  // Where entry i of diagonal k of class c lies in a matrix, and among the cells.
  static constexpr int start(int k, int i, int c) {
    return (c / kPerLine * 4 + k) * kSize + place(c, i);
  }
  template <bool kFlipped>
  static constexpr int cell(int k, int i) {
    return kFlipped ? 4 * i + (i ^ k) : 4 * (i ^ k) + i;
  }

  template <bool kFlipped>
  PHYLOJAX_INLINE static void take(const Cell* matrix, Real* __restrict out) {
    PHYLOJAX_UNROLL
    for (int entry = 0; entry < 16; entry += 2) {
      const int k = entry / 4, i = entry % 4;
      const Cell even = matrix[cell<kFlipped>(k, i)], odd = matrix[cell<kFlipped>(k, i + 1)];
      PHYLOJAX_UNROLL
      for (int c = 0; c < kClasses; c += kClasses / 2) {
        store_as(out + start(k, i, c),
                 shuffle(even, odd, [&](int j) { return j % 2 * kClasses + c + j / 2; }));
      }
    }
  }

  template <bool kFlipped>
  PHYLOJAX_INLINE static void give(const Real* gradient, Cell* __restrict out) {
    PHYLOJAX_UNROLL
    for (int entry = 0; entry < 16; ++entry) {
      const int k = entry / 4, i = entry % 4;
      const Cell first = load_as<Cell>(gradient + start(k, i / 2 * 2, 0));
      const Cell second = load_as<Cell>(gradient + start(k, i / 2 * 2, kClasses / 2));
      out[cell<kFlipped>(k, i)] = shuffle(first, second, [&](int c) { return 2 * c + i % 2; });
    }
  }

  const int64_t states_;
  Line* symbols_;
  Line padding_;  // 1 at the states that do not exist
  int planes_ = 0;
};

}  // namespace phylojax
