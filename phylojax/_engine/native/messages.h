// The messages of one block of patterns, kept between calls. ../operations.py says what they are.
// The arithmetic is that of a sweep: only the order of the steps comes from elsewhere. A message
// has a row for each distinct column of the tips behind it, and an index from patterns to rows.
#pragma once

#include "message_store.h"
#include "repeats.h"
#include "sweep.h"

namespace phylojax {

constexpr int32_t kMostPatterns = 1024;  // of a block, so that its messages stay in the cache

// What the blocks of one group of parts have in common.
struct Group {
  Sizes n;                  // with one branch
  int64_t tables;           // of the tips: one, or one for each part
  const uint16_t* symbols;  // [tip, pattern]
  const double* table;      // the sets of states, for the invariant term
  const int32_t* constant;
  const Block* blocks;
  const double* weights;
  const int32_t* columns;               // [part], among the lengths
  Parameters<const double> parameters;  // of all the parts, on a branch of length 1
  double* log_likelihoods;              // [pattern], of the last score
};

template <class Layout>
class Messages final : public AnyMessages {
  static constexpr int kClasses = Layout::kClasses;
  using Exponents = typename Scale<Layout>::Exponents;

 public:
  // make_store(light, dense) is given the bytes of the largest message of each kind.
  template <class F>
  Messages(const Group& group, Block block, Scratch& scratch, F& make_store)
      : AnyMessages(group.columns[block.part]),
        group_(group),
        n_(with_branches(group.n)),
        block_(block),
        count_(block.count),
        stride_(padded<double>(count_)),
        passes_(passes_of<Layout>(n_)),
        parameters_(group.parameters.skip(block.part, group.n)),
        plan_{nullptr, nullptr,        kFlipped,    nullptr, nullptr,
              nullptr, group.constant, group.table, kLabels},
        times_(scratch.take<double>(n_.branches * n_.classes)),
        layout_(n_.states, 0, scratch),
        transitions_(layout_, n_, plan_, {parameters_.rates, times_, nullptr, nullptr}, scratch),
        mixture_(n_, plan_, block, passes_ * kClasses, false, scratch),
        numbering_(count_, n_.states > 4 ? 40 : 8, scratch),
        left_(scratch.zeros<uint16_t>(stride_)),
        right_(scratch.zeros<uint16_t>(stride_)),
        pairs_(scratch.zeros<Pair>(stride_)),
        alone_(scratch.take<Pair>(count_)),
        factors_(scratch.take<double>(count_ * kClasses)),
        weights_(scratch.zeros<double>(stride_)),
        shares_(scratch.zeros<double>(stride_)) {
    transitions_.take_own_memory(layout_, scratch);
    for (int64_t i = 0; i < count_; ++i) alone_[i] = {static_cast<uint16_t>(i), 0};
    std::copy_n(group.weights + block.first, count_, weights_);
    set_times(kUnit, 1);
    each_pass([&] { row_size_ += layout_.used(1); });
    const double* table =
        group.parameters.table + block.part % group.tables * n_.symbols * n_.states;
    tip_ = constant({int32_t(n_.symbols), 1}, scratch,
                    [&](int64_t i, int64_t, int64_t s) { return table[i * n_.states + s]; });
    ones_ = constant({1, 0}, scratch, [](int64_t, int64_t, int64_t) { return 1; });
    prior_ = constant({1, 0, true}, scratch, [&](int64_t, int64_t c, int64_t s) {
      return parameters_.root[c * n_.states + s];
    });
    store_ = make_store(bytes(std::min(n_.symbols, count_)), bytes(count_));
  }

  void send(const Instruction& at, double length) override {
    const Message a = message(at.a), b = message(at.b);
    take_underflow_flag();
    set_times(kTried, length);
    join(a, b, at.length >= 0, [&](size_t size, Tag tag) {
      return store_->write({at, length}, size, 2 * tag.tips > n_.tips);
    });
  }

  double score(const Instruction& at) override {
    const Message a = message(at.a), b = message(at.b), c = message(at.c);
    take_underflow_flag();
    arrange(a, b, c);
    each_pass([&] {
      const double* third = rows(c).values;
      double* terms = mixture_.terms(first_class());
      layout_.template meet_three<1>(meeting(), &third, &terms, mixture_.stride());
    });
    has_underflowed |= take_underflow_flag() || a.tag->has_underflowed || b.tag->has_underflowed ||
                       c.tag->has_underflowed;
    return total();
  }

  // The likelihood is <x, P z>, so its derivatives are <x, Q P z> and <x, Q Q P z>. The side with
  // fewer tips is z, since it has few rows.
  Curve begin(const Instruction& at, double length) override {
    Message a = message(at.a), b = message(at.b), c = message(at.c), d = message(at.d);
    if (a.tag->tips + b.tag->tips < c.tag->tips + d.tag->tips) std::swap(a, c), std::swap(b, d);
    if (!below_) below_ = Scratch::allocate(bytes(count_));
    arrange(a, b, join(c, d, false, [&](size_t, Tag) { return below_.get(); }));
    return curve(length, true);
  }

  Curve at(double length) override { return curve(length, false); }

 private:
  // To Transitions there are four branches: the length that is tried and a length of 1, each
  // towards the root and then away from it.
  enum { kTried = 0, kUnit = 2 };
  static constexpr bool kFlipped[] = {false, true, false, true};
  static constexpr int32_t kLabels[] = {0, 0, 0, 0};

  struct Tag {
    int32_t rows, tips;
    bool has_prior = false;
    bool has_underflowed = false;  // in this message, or in any that went into it
  };

  // The parts of one piece of memory. The last three have an entry for each pass.
  struct Message {
    Tag* tag;
    int64_t count;  // of rows
    uint16_t* index;
    Level* levels;
    Exponents* exponents;
    double* values;
  };

  static Sizes with_branches(Sizes n) { return n.branches = std::size(kFlipped), n; }
  static size_t aligned(size_t size) { return (size + 63) / 64 * 64; }

  size_t exponents_start() const {
    return aligned(sizeof(Tag) + passes_ * sizeof(Level) + count_ * sizeof(uint16_t));
  }
  size_t values_start(int64_t count) const {
    return exponents_start() + aligned(passes_ * count * sizeof(Exponents));
  }
  size_t bytes(int64_t count) const {
    return values_start(count) + aligned(count * row_size_ * sizeof(double));
  }

  Message laid_out(std::byte* memory, int64_t count) const {
    Level* levels = reinterpret_cast<Level*>(memory + sizeof(Tag));
    return {reinterpret_cast<Tag*>(memory),
            count,
            reinterpret_cast<uint16_t*>(levels + passes_),
            levels,
            reinterpret_cast<Exponents*>(memory + exponents_start()),
            reinterpret_cast<double*>(memory + values_start(count))};
  }

  // No tag can lead out of a slot.
  Message message(int64_t slot) {
    if (slot >= n_.tips && slot < n_.tips + 2) return slot == n_.tips ? ones_ : prior_;
    if (slot < n_.tips) {
      Message tip = tip_;
      tip.index = const_cast<uint16_t*>(group_.symbols) + slot * n_.patterns + block_.first;
      return tip;
    }
    for (auto sends = store_->forgotten(slot); !sends.empty(); sends.pop_back())
      send(sends.back().at, sends.back().length);
    std::byte* memory = store_->read(slot);
    const int64_t most = slot < store_->first_dense ? std::min(n_.symbols, count_) : count_;
    return laid_out(memory, std::clamp<int64_t>(reinterpret_cast<Tag*>(memory)->rows, 1, most));
  }

  // Spare classes are filled too, or their zeros would call for rescaling.
  template <class F>
  Message constant(Tag tag, Scratch& scratch, F value) {
    const Message out = laid_out(scratch.zeros<std::byte>(bytes(tag.rows)), tag.rows);
    *out.tag = tag;
    each_pass([&] {
      for (int64_t i = 0; i < out.count; ++i) {
        for (int c = 0; c < layout_.used(kClasses) / layout_.row_size; ++c) {
          for (int64_t s = 0; s < n_.states; ++s) {
            rows(out).values[layout_.at(out.count, i, c, s)] =
                c < classes_ ? value(i, first_class() + c, s) : 1;
          }
        }
      }
    });
    return out;
  }

  template <class F>
  void each_pass(F visit) {
    for (pass_ = 0; pass_ < passes_; ++pass_) {
      classes_ = static_cast<int>(std::min<int64_t>(kClasses, n_.classes - first_class()));
      layout_.select(classes_);
      transitions_.select(pass_, {});
      visit();
    }
  }

  int64_t first_class() const { return pass_ * kClasses; }
  Rows<double> rows(const Message& x) const {
    return {x.values + pass_ * x.count * layout_.row_size, nullptr, x.count};
  }
  Scale<Layout> scale(const Message& x) const {
    return {x.levels[pass_], x.exponents + pass_ * x.count};
  }

  void set_times(int branch, double length) {
    double* own = times_ + branch * n_.classes;
    for (int64_t c = 0; c < n_.classes; ++c)
      own[c] = own[n_.classes + c] = length * parameters_.times[c];
  }

  // Copies the index, so that it cannot lead out of the rows, and returns a number above it all.
  PHYLOJAX_APART int64_t copy_index(const Message& x, uint16_t* __restrict out) const {
    const uint16_t *from = x.index, last = x.count - 1;
    uint16_t most = 0;
    for (int64_t i = 0, end = count_; i < end; ++i)
      most = larger(most, out[i] = smaller(from[i], last));
    return most + 1;
  }

  // The product of two messages, perhaps after a branch, in the memory that place(bytes, tag)
  // gives.
  template <class F>
  Message join(const Message& a, const Message& b, bool has_branch, F place) {
    const int64_t lefts = copy_index(a, left_), rights = copy_index(b, right_);
    const bool is_alone = rights == 1 && lefts <= count_;
    const int32_t count =
        is_alone ? lefts
                 : numbering_(left_, right_, lefts, rights, reinterpret_cast<uint16_t*>(pairs_));
    Tag tag{count, a.tag->tips + b.tag->tips, a.tag->has_prior || b.tag->has_prior,
            a.tag->has_underflowed || b.tag->has_underflowed};
    const Message out = laid_out(place(bytes(count), tag), count);
    std::copy_n(left_, count_, out.index);
    each_pass([&] {
      const Step<double> step{rows(a), rows(b), rows(out), is_alone ? alone_ : pairs_};
      const double* matrix = has_branch ? transitions_.make(kTried + tag.has_prior) : nullptr;
      const double least = matrix ? layout_.template join<true>(step, matrix)
                                  : layout_.template join<false>(step, nullptr);
      scale(out).join(scale(a), scale(b), step.pairs, count);
      if (scale(out).is_due(least)) scale(out).rescale(layout_, step.out, factors_);
    });
    tag.has_underflowed |= take_underflow_flag();
    *out.tag = tag;
    return out;
  }

  // Notes the rows of three messages that meet, and gives the mixture their exponents.
  void arrange(const Message& a, const Message& b, const Message& c) {
    met_ = {a, b, c};
    copy_index(a, left_), copy_index(b, right_);
    numbering_.all(left_, right_, reinterpret_cast<uint16_t*>(pairs_));
    copy_index(c, right_);
    auto has_none = [&](const Message& x) {
      return std::none_of(x.levels, x.levels + passes_, [](Level y) { return y.has_exponents; });
    };
    const bool is_plain = std::all_of(met_.begin(), met_.end(), has_none);
    for (int64_t k = 0; k < n_.classes; ++k) mixture_.describe(k, true, 1, is_plain);
    for (pass_ = 0; !is_plain && pass_ < passes_; ++pass_) add_exponents();
  }

  PHYLOJAX_APART void add_exponents() {
    const Exponents none{}, *from[3];
    size_t masks[3];
    for (int k = 0; k < 3; ++k) {
      const Scale<Layout> own = scale(met_[k]);
      from[k] = own.level.has_exponents ? own.exponents : &none;
      masks[k] = -size_t{own.level.has_exponents};
    }
    auto* __restrict sums = reinterpret_cast<Exponents*>(factors_);
    for (int64_t i = 0; i < count_; ++i) {
      sums[i] = from[0][pairs_[i].left & masks[0]] + from[1][pairs_[i].right & masks[1]] +
                from[2][right_[i] & masks[2]];
    }
    double* __restrict out = mixture_.exponents(first_class());
    const int64_t stride = mixture_.stride(), count = count_;
    const auto* each = reinterpret_cast<const int32_t*>(sums);
    for (int c = 0; c < std::min<int64_t>(kClasses, n_.classes - first_class()); ++c) {
      for (int64_t i = 0; i < count; ++i) out[c * stride + i] = each[i * kClasses + c];
    }
  }

  Meeting<double> meeting() const {
    const auto& [a, b, c] = met_;
    const bool has_prior = a.tag->has_prior || b.tag->has_prior || c.tag->has_prior;
    return {
        rows(a), rows(b), pairs_, right_, c.count, count_, rows(has_prior ? ones_ : prior_).values};
  }

  double total() {
    mixture_.log_likelihoods(parameters_.invariant, group_.log_likelihoods + block_.first);
    Vector sum{};
    for (int64_t i = 0; i < count_; i += kLanes) {
      const Vector weight = load<Vector>(weights_ + i);
      sum += weight == 0 ? weight : weight * load<Vector>(mixture_.terms(0) + i);
    }
    return sum_of_lanes(sum);
  }

  // Sets the terms of each class for the likelihood and its two derivatives.
  void find_terms(double length, double* const* terms, Scratch& scratch) {
    const Message& below = met_[2];
    double* moved[3];
    for (double*& own : moved) own = scratch.take<double>(below.count * layout_.row_size);
    set_times(kTried, length);
    each_pass([&] {
      const double* matrix = transitions_.make(kTried + below.tag->has_prior);
      Rows<double> from = rows(below);
      double* own[3];
      for (int k = 0; k < 3; ++k) {
        if (k == 1) matrix = transitions_.generator(kUnit + below.tag->has_prior);
        const Rows<double> to{moved[k], nullptr, below.count};
        layout_.template join<true>({std::exchange(from, to), rows(ones_), to, alone_}, matrix);
        own[k] = terms[k] + first_class() * mixture_.stride();
      }
      layout_.template meet_three<3>(meeting(), moved, own, mixture_.stride());
    });
  }

  // Dividing each pattern's terms by its likelihood at the first length puts them on one scale.
  Curve curve(double length, bool is_first) {
    Scratch scratch;
    const int64_t stride = mixture_.stride(), size = passes_ * kClasses * stride;
    double* terms[] = {mixture_.terms(0), scratch.take<double>(size), scratch.take<double>(size)};
    find_terms(length, terms, scratch);
    if (is_first) start_ = total(), mixture_.shares(shares_);
    Vector value{}, first{}, second{};
    for (int64_t i = 0; i < count_; i += kLanes) {
      const Vector weight = load<Vector>(weights_ + i);
      auto sum = [&](int k) PHYLOJAX_LAMBDA {
        Vector all{};
        for (int64_t c = 0; c < n_.classes; ++c)
          all += load<Vector>(mixture_.slopes(c) + i) * load<Vector>(terms[k] + c * stride + i);
        return weight == 0 ? weight : all;
      };
      Vector slope = sum(1), bend = sum(2);
      if (!is_first) {
        const Vector ratio = weight == 0 ? splat<Vector>(1) : sum(0) + load<Vector>(shares_ + i);
        const Vector inverse = 1 / ratio;
        value += weight * scaled_log(ratio, Vector{});
        slope *= inverse, bend *= inverse;
      }
      first += weight * slope;
      second += weight * (bend - slope * slope);
    }
    return {start_ + sum_of_lanes(value), sum_of_lanes(first), sum_of_lanes(second)};
  }

  const Group& group_;
  const Sizes n_;
  const Block block_;
  const int64_t count_, stride_, passes_;
  const Parameters<const double> parameters_;
  const Plan plan_;
  double* times_;
  Layout layout_;
  Transitions<Layout> transitions_;
  Mixture mixture_;
  const Numbering<uint16_t> numbering_;
  uint16_t *left_, *right_;
  Pair *pairs_, *alone_;  // each row with the only row of another message
  double *factors_, *weights_;
  double* shares_;         // of the invariant term in each pattern's likelihood
  Scratch::Memory below_;  // the side of a fitted branch that is moved along it
  std::unique_ptr<Store> store_;
  Message tip_, ones_, prior_;
  std::array<Message, 3> met_;
  int64_t row_size_ = 0, pass_ = 0;  // the doubles of all passes
  int classes_ = 0;                  // in this pass
  double start_ = 0;
};

// Checks a group, and adds the messages of its blocks.
template <class F>
void add_blocks(const Group& group, int64_t columns, Blocks& blocks, Scratch& scratch,
                F make_store) {
  const Sizes& n = group.n;
  require(n.states > 0 && n.components > 0 && n.classes > 0 && n.classes % n.components == 0 &&
              n.symbols > 0 && n.symbols < 1 << 16,
          "an axis has an impossible length");
  uint32_t symbol = 0;
  for (int64_t i = 0; i < n.patterns; ++i) symbol = std::max<uint32_t>(symbol, group.constant[i]);
  require(symbol < n.symbols, "a constant symbol is out of range");
  std::fill_n(group.log_likelihoods, n.patterns, 0.0);
  for (const Block* block = group.blocks; block < group.blocks + n.blocks; ++block) {
    require(block->part >= 0 && block->part < n.parts && block->first >= 0 && block->count > 0 &&
                block->count <= std::min<int64_t>(n.patterns - block->first, 1 << 16) &&
                group.columns[block->part] >= 0 && group.columns[block->part] < columns,
            "a block is out of range");
    const int32_t pieces = (block->count - 1) / kMostPatterns + 1;
    for (int32_t k = 0, start = 0; k < pieces; ++k) {
      const int32_t end = block->count * (k + 1) / pieces;
      with_layout<double>(n.states, [&](auto layout) {
        blocks.push_back(std::make_unique<Messages<typename decltype(layout)::type>>(
            group, Block{block->part, block->first + start, end - start}, scratch, make_store));
      });
      start = end;
    }
  }
}

}  // namespace phylojax
