// The messages of one block of patterns, kept between calls. ../operations.py says what they are.
// The arithmetic is that of a sweep: only the order of the steps comes from elsewhere.
#pragma once

#include <numeric>

#include "program.h"
#include "sweep.h"

namespace phylojax {

// What the blocks of one group of parts have in common.
struct Group {
  Sizes n;
  Room room;
  const uint16_t* symbols;  // [tip, pattern]
  const double* table;      // the sets of states, for the invariant term
  const int32_t* constant;
  const double* weights;
  double* log_likelihoods;  // [pattern], of the last score
};

// Hands out the caller's store, in the same pieces at every call.
class Store {
 public:
  Store(double* first, int64_t size) : next_(first), left_(size) {}

  template <class T>
  T* take(int64_t count) {
    const int64_t size = (count * sizeof(T) + 63) / 64 * 8;
    require((left_ -= size) >= 0, "the store is too small");
    return reinterpret_cast<T*>(std::exchange(next_, next_ + size));
  }

 private:
  double* next_;
  int64_t left_;
};

template <class Layout>
class Messages final : public AnyMessages {
  static constexpr int kClasses = Layout::kClasses;
  using Exponents = typename Scale<Layout>::Exponents;

 public:
  // The times of the parameters are those of a branch of length 1.
  Messages(const Group& group, Block block, Parameters<const double> parameters, Store& store,
           Scratch& scratch)
      : group_(group),
        n_(group.n),
        block_(block),
        count_(block.count),
        stride_(padded<double>(count_)),
        passes_(passes_of<Layout>(n_)),
        parameters_(parameters),
        scratch_(scratch),
        plan_{nullptr, nullptr,        kFlipped,    nullptr, nullptr,
              nullptr, group.constant, group.table, kLabels},
        times_(scratch.take<double>(2 * n_.classes)),
        layout_(n_.states, 0, scratch),
        transitions_(layout_, n_, plan_, {parameters.rates, times_, nullptr, nullptr}, scratch),
        mixture_(n_, plan_, block, passes_ * kClasses, false, scratch),
        pairs_(scratch.take<Pair>(std::max(count_, n_.symbols))),
        each_(scratch.take<uint16_t>(count_)),
        factors_(scratch.take<double>(std::max(count_, n_.symbols) * kClasses)),
        weights_(scratch.zeros<double>(stride_)),
        own_(scratch.take<Pass>(passes_)) {
    transitions_.take_own_memory(layout_, scratch);
    std::iota(each_, each_ + count_, 0);
    std::copy_n(group.weights + block.first, count_, weights_);
    const int64_t light = group.room.light - first_kept(),
                  dense = group.room.slots - group.room.light;
    for (int64_t pass = 0; pass < passes_; ++pass) {
      select(pass);
      own_[pass] = {
          Shelf(light, n_.symbols, layout_, store),
          Shelf(dense, count_, layout_, store),
          Shelf(kScoring, count_, layout_, scratch),
          {},
          rows_of(n_.symbols,
                  [&](int64_t i, int, int64_t s) { return parameters.table[i * n_.states + s]; }),
          rows_of(1, [](int64_t, int, int64_t) { return 1; }),
          rows_of(1, [&](int64_t, int c, int64_t s) {
            return parameters.root[(pass * kClasses + c) * n_.states + s];
          })};
    }
  }

  void send(const Instruction& at, double length) override {
    take_underflow_flag();
    set_times(length);
    each_pass([&] {
      const Message a = message(at.a), b = message(at.b);
      const bool has_branch = at.length >= 0;
      join(a, b, has_branch ? transitions_.make(has_prior(a, b)) : nullptr, message(at.out),
           at.out < group_.room.light);
    });
  }

  double score(const Instruction& at) override {
    take_underflow_flag();
    each_pass([&] {
      const Message a = message(at.a), b = message(at.b), both = scoring(kFirst);
      join(a, b, nullptr, both);
      meet(both, message(at.c));
      has_underflowed |= scoring(kSecond).tag->has_underflowed;
    });
    return total();
  }

  // The likelihood is <x, P z>, so its derivatives are <Q'x, P z> and <Q'Q'x, P z>. Dividing x by
  // the likelihood at the start puts all classes on one scale.
  Curve begin(const Instruction& at, double length) override {
    set_times(length);
    each_pass([&] {
      if (!pass_->fitting.tags) pass_->fitting = Shelf(kFitting, count_, layout_, scratch_);
      const bool is_swapped = has_prior(message(at.c), message(at.d));
      const Message a = message(is_swapped ? at.c : at.a), b = message(is_swapped ? at.d : at.b);
      join(a, b, nullptr, has_prior(a, b) ? fitting(kAbove) : scoring(kFirst));
      if (!has_prior(a, b)) join(scoring(kFirst), message(n_.tips + 1), nullptr, fitting(kAbove));
      join(message(is_swapped ? at.a : at.c), message(is_swapped ? at.b : at.d), nullptr,
           fitting(kBelow));
      meet(fitting(kAbove), moved(transitions_.make(0), fitting(kBelow), scoring(kFirst)));
    });
    start_ = total();
    sums_ = sums_ ? sums_ : scratch_.zeros<double>(4 * stride_);
    mixture_.shares(sums_ + 3 * stride_);
    set_times(1);
    each_pass([&] {
      for (int c = 0; c < kClasses; ++c) {
        const double* slopes = mixture_.slopes(first_class() + c);
        for (int64_t i = 0; i < count_; ++i)
          factors_[i * kClasses + c] = c < classes_ ? slopes[i] : 0;
      }
      layout_.multiply(fitting(kAbove).values, count_, factors_);
      const double* generator = transitions_.generator(1);
      moved(generator, moved(generator, fitting(kAbove), fitting(kOnce)), fitting(kTwice));
    });
    return curve([] {});
  }

  Curve at(double length) override {
    set_times(length);
    return curve([&] { moved(transitions_.make(0), fitting(kBelow), scoring(kFirst)); });
  }

 private:
  enum { kFirst, kSecond, kScoring };
  enum { kAbove, kOnce, kTwice, kBelow, kFitting };
  // To Transitions there are two branches: one towards the root, and one away from it.
  static constexpr bool kFlipped[] = {false, true};
  static constexpr int32_t kLabels[] = {0, 0};

  struct Tag {
    Level level;
    bool has_prior;
    bool has_underflowed;  // in this message, or in any that went into it
    uint32_t tip;          // of a light message, which has a row for each symbol
  };

  struct Message {
    Tag* tag;
    double* values;
    Exponents* exponents;
    int64_t count;
    bool is_light;

    Rows<double> rows() const { return {values, nullptr, count}; }
    Scale<Layout> scale() const { return {tag->level, exponents}; }
  };

  // Messages of one size.
  struct Shelf {
    Tag* tags = nullptr;
    double* values;
    Exponents* exponents;
    int64_t count, size;

    Shelf() = default;
    template <class Memory>
    Shelf(int64_t messages, int64_t rows, const Layout& layout, Memory& memory)
        : tags(memory.template take<Tag>(messages)),
          values(memory.template take<double>(messages * layout.used(rows))),
          exponents(memory.template take<Exponents>(messages * rows)),
          count(rows),
          size(layout.used(rows)) {}

    Message at(int64_t k, bool is_light = false) const {
      return {tags + k, values + k * size, exponents + k * count, count, is_light};
    }
  };

  struct Pass {
    Shelf light, dense, scoring, fitting;
    double *table, *ones, *prior;
  };

  int64_t first_kept() const { return n_.tips + 2; }
  int64_t first_class() const { return (pass_ - own_) * kClasses; }
  Message scoring(int k) const { return pass_->scoring.at(k); }
  Message fitting(int k) const { return pass_->fitting.at(k); }
  static bool has_prior(Message a, Message b) { return a.tag->has_prior || b.tag->has_prior; }

  Message message(int64_t slot) {
    if (slot >= group_.room.light) return pass_->dense.at(slot - group_.room.light);
    if (slot >= first_kept()) return pass_->light.at(slot - first_kept(), true);
    Tag* tag = passing_ + turn_++ % std::size(passing_);
    *tag = {{}, slot > n_.tips, false, static_cast<uint32_t>(slot)};
    if (slot < n_.tips) return {tag, pass_->table, nullptr, n_.symbols, true};
    return {tag, tag->has_prior ? pass_->prior : pass_->ones, nullptr, 1, true};
  }

  void select(int64_t pass) {
    pass_ = own_ + pass;
    classes_ = static_cast<int>(std::min<int64_t>(kClasses, n_.classes - first_class()));
    layout_.select(classes_);
    transitions_.select(pass, {});
  }

  template <class F>
  void each_pass(F visit) {
    for (int64_t pass = 0; pass < passes_; ++pass) {
      select(pass);
      visit();
    }
  }

  // Spare classes are filled too, or their zeros would call for rescaling.
  template <class F>
  double* rows_of(int64_t count, F value) {
    double* rows = scratch_.zeros<double>(count * layout_.row_size);
    for (int64_t i = 0; i < count; ++i) {
      for (int c = 0; c < kClasses; ++c) {
        for (int64_t s = 0; s < n_.states; ++s) {
          rows[layout_.at(count, i, c, s)] = c < classes_ ? value(i, c, s) : 1;
        }
      }
    }
    return rows;
  }

  void set_times(double length) {
    for (int64_t c = 0; c < n_.classes; ++c) {
      times_[c] = times_[n_.classes + c] = length * parameters_.times[c];
    }
  }

  // The function from a pattern to its row. No tag can lead out of bounds.
  auto row_in(Message x) const {
    const auto last = static_cast<uint16_t>(x.count - 1);
    const uint16_t* rows = each_;
    if (x.is_light)
      rows =
          group_.symbols + std::min<int64_t>(x.tag->tip, n_.tips - 1) * n_.patterns + block_.first;
    return [=](int64_t i) {
      const uint16_t row = rows[i];
      return row < last ? row : last;
    };
  }

  void pair(Message a, Message b) const {
    const auto left = row_in(a), right = row_in(b);
    auto* __restrict sides = reinterpret_cast<uint16_t*>(pairs_);  // so that it vectorises
    for (int64_t i = 0, end = count_; i < end; ++i)
      sides[2 * i] = left(i), sides[2 * i + 1] = right(i);
  }

  double product(Message a, Message b, const double* matrix, Message out) const {
    const Step<double> step{a.rows(), b.rows(), out.rows(), pairs_};
    out.scale().join(a.scale(), b.scale(), pairs_, out.count);
    out.tag->has_prior = has_prior(a, b);
    const double least = matrix ? layout_.template join<true>(step, matrix)
                                : layout_.template join<false>(step, nullptr);
    out.tag->has_underflowed =
        take_underflow_flag() || a.tag->has_underflowed || b.tag->has_underflowed;
    return least;
  }

  void join(Message a, Message b, const double* matrix, Message out, bool is_light = false) {
    if (is_light) {
      for (int i = 0; i < out.count; ++i) pairs_[i] = {static_cast<uint16_t>(i), 0};
      out.tag->tip = a.tag->tip;
    } else {
      pair(a, b);
    }
    const double least = product(a, b, matrix, out);
    if (out.scale().is_due(least)) out.scale().rescale(layout_, out.rows(), factors_);
  }

  // On the same scale.
  Message moved(const double* matrix, Message from, Message to) {
    const Message nothing = message(n_.tips);
    pair(from, nothing);
    product(from, nothing, matrix, to);
    return to;
  }

  // Gives the mixture the terms of this pass.
  void meet(Message a, Message b) {
    const Message all = scoring(kSecond);
    pair(a, b);
    product(a, b, nullptr, all);
    layout_.weigh(all.rows(), all.tag->has_prior ? pass_->ones : pass_->prior,
                  mixture_.terms(first_class()), mixture_.stride());
    for (int c = 0; c < classes_; ++c) {
      all.scale().copy(c, count_, mixture_.exponents(first_class() + c), 1);
      mixture_.describe(first_class() + c, true, 1);
    }
  }

  double total() {
    double* logs = group_.log_likelihoods + block_.first;
    mixture_.log_likelihoods(parameters_.invariant, logs);
    Vector sum{};
    for (int64_t i = 0; i < count_; i += kLanes) {
      const Vector weight = load<Vector>(weights_ + i);
      sum += weight == 0 ? weight : weight * load<Vector>(mixture_.terms(0) + i);
    }
    return sum_of_lanes(sum);
  }

  template <class F>
  Curve curve(F move) {
    std::fill_n(sums_, 3 * stride_, 0.0);
    each_pass([&] {
      move();
      const double* above[] = {fitting(kAbove).values, fitting(kOnce).values,
                               fitting(kTwice).values};
      layout_.template add_dots<3>(scoring(kFirst).rows(), above, sums_, stride_);
    });
    Vector value{}, first{}, second{};
    for (int64_t i = 0; i < count_; i += kLanes) {
      const Vector weight = load<Vector>(weights_ + i);
      auto sum = [&](int k) {
        return weight == 0 ? weight : load<Vector>(sums_ + k * stride_ + i);
      };
      const Vector ratio = weight == 0 ? splat<Vector>(1) : sum(0) + sum(3), inverse = 1 / ratio;
      const Vector slope = sum(1) * inverse;
      value += weight * scaled_log(ratio, Vector{});
      first += weight * slope;
      second += weight * (sum(2) * inverse - slope * slope);
    }
    return {start_ + sum_of_lanes(value), sum_of_lanes(first), sum_of_lanes(second)};
  }

  const Group& group_;
  const Sizes& n_;
  const Block block_;
  const int64_t count_, stride_, passes_;
  const Parameters<const double> parameters_;
  Scratch& scratch_;
  const Plan plan_;
  double* times_;
  Layout layout_;
  Transitions<Layout> transitions_;
  Mixture mixture_;
  Pair* pairs_;
  uint16_t* each_;  // 0, 1, 2 and so on
  double *factors_, *weights_;
  double* sums_ = nullptr;  // [4, pattern]: the three products, and the invariant share
  Pass *own_, *pass_ = nullptr;
  Tag passing_[16];  // for the messages that are not kept; an instruction needs fewer
  size_t turn_ = 0;
  int classes_ = 0;  // in this pass
  double start_ = 0;
};

}  // namespace phylojax
