// The buffers of one XLA call that runs a program. operations.py lists them.
#pragma once

#include <initializer_list>

#include "messages.h"
#include "xla/ffi/api/ffi.h"

namespace phylojax {

namespace ffi = xla::ffi;

// Each vmap puts an axis before every buffer. One of length 1 is shared.
class ProgramCall {
 public:
  ProgramCall(const ffi::RemainingArgs& arguments, const ffi::RemainingRets& results, Room room)
      : room_(room), groups_((results.size() - kResults) / 2) {
    require(results.size() >= kResults + 2 && arguments.size() == kCommon + kOfGroup * groups_,
            "wrong number of arguments");
    for (size_t k = 0; k < arguments.size(); ++k) in_.push_back(*arguments.get<ffi::AnyBuffer>(k));
    for (size_t k = 0; k < results.size(); ++k) out_.push_back(**results.get<ffi::AnyBuffer>(k));
    axes_ = in_[kCount].dimensions().size();
    require(out_[kScores].dimensions().size() == axes_ + 1, "the scores have the wrong shape");
  }

  int64_t batch() const { return out_[kScores].element_count() / length(out_[kScores], 0); }

  // In multiply-adds, roughly.
  double work() const {
    double each = 0;
    for (size_t g = 0; g < groups_; ++g) {
      const ffi::AnyBuffer* own = &in_[kCommon + g * kOfGroup];
      each += length(own[kWeights], 0) * length(own[kRoot], 1) * std::pow(length(own[kRoot], 2), 2);
    }
    return batch() ? each * batch() * *data<int32_t>(in_[kCount], ffi::S32, 0, {}) : 0;
  }

  void run(int64_t item) const {
    const int64_t size = length(in_[kProgram], 0), tips = length(in_[kCommon + kSymbols], 0);
    const int64_t lengths = length(in_[kLengths], 0), columns = length(in_[kLengths], 1);
    const auto* program = data<Instruction>(in_[kProgram], ffi::S32, item, {size, 7});
    const int64_t count = *data<int32_t>(in_[kCount], ffi::S32, item, {});
    require(count <= size && tips > 0, "the program is too short");
    require(tips + 2 <= room_.light && room_.light <= room_.slots, "the slots are out of order");
    for (int64_t k = 0; k < count; ++k) check(program[k], tips, room_, lengths);
    double* fitted = data<double>(out_[kFitted], ffi::F64, item, {lengths, columns});
    std::copy_n(data<double>(in_[kLengths], ffi::F64, item, {lengths, columns}), lengths * columns,
                fitted);
    double* scores = data<double>(out_[kScores], ffi::F64, item, {size});
    std::fill_n(scores, size, 0.0);

    Scratch scratch;
    std::vector<Group> groups(groups_);
    Blocks blocks;
    for (size_t g = 0; g < groups_; ++g)
      read_group(g, item, tips, columns, groups[g], blocks, scratch);
    Interpreter(blocks, columns, 1).run(program, count, -kInfinity, fitted, scores);
    *data<bool>(out_[kHasUnderflowed], ffi::PRED, item, {}) =
        std::any_of(blocks.begin(), blocks.end(), [](auto& x) { return x->has_underflowed; });
  }

 private:
  enum : size_t { kProgram, kCount, kLengths, kCommon };
  enum : size_t {
    kStore,
    kSymbols,
    kTable,
    kConstant,
    kBlocks,
    kWeights,
    kColumns,
    kRates,
    kTimes,
    kRoot,
    kInvariant,
    kTipTables,
    kOfGroup
  };
  // Each group's store and log-likelihoods follow these.
  enum : size_t { kFitted, kScores, kHasUnderflowed, kResults };

  int64_t length(const ffi::AnyBuffer& buffer, size_t axis) const {
    require(axes_ + axis < buffer.dimensions().size(), "an array has too few axes");
    return buffer.dimensions()[axes_ + axis];
  }

  template <class T>
  T* data(const ffi::AnyBuffer& buffer, ffi::DataType type, int64_t item,
          std::initializer_list<int64_t> shape) const {
    const auto given = buffer.dimensions(), batch = out_[kScores].dimensions();
    require(buffer.element_type() == type && given.size() == axes_ + shape.size() &&
                std::equal(shape.begin(), shape.end(), given.begin() + axes_),
            "an array has the wrong shape or type");
    int64_t offset = 0, stride = ffi::ByteWidth(type);
    for (int64_t size : shape) stride *= size;
    for (size_t axis = axes_; axis-- > 0; item /= batch[axis], stride *= given[axis]) {
      require(given[axis] == 1 || given[axis] == batch[axis], "the batches do not match");
      offset += item % batch[axis] % given[axis] * stride;
    }
    return reinterpret_cast<T*>(static_cast<char*>(buffer.untyped_data()) + offset);
  }

  void read_group(size_t g, int64_t item, int64_t tips, int64_t columns, Group& group,
                  Blocks& blocks, Scratch& scratch) const {
    const ffi::AnyBuffer *own = &in_[kCommon + g * kOfGroup], *results = &out_[kResults + 2 * g];
    Sizes& n = group.n;
    n.tips = tips, n.branches = 1, n.labels = 1;
    n.blocks = length(own[kBlocks], 0), n.patterns = length(own[kWeights], 0);
    n.symbols = length(own[kTable], 0), n.states = length(own[kTable], 1);
    n.parts = length(own[kRoot], 0), n.classes = length(own[kRoot], 1);
    n.components = length(own[kRates], 1);
    auto doubles = [&](size_t k, std::initializer_list<int64_t> shape) {
      return data<double>(own[k], ffi::F64, item, shape);
    };
    group.tables = length(own[kTipTables], 0) == 1 ? 1 : n.parts;
    group.symbols = data<uint16_t>(own[kSymbols], ffi::U16, item, {tips, n.patterns});
    group.table = doubles(kTable, {n.symbols, n.states});
    group.constant = data<int32_t>(own[kConstant], ffi::S32, item, {n.patterns});
    group.blocks = data<Block>(own[kBlocks], ffi::S32, item, {n.blocks, 3});
    group.weights = doubles(kWeights, {n.patterns});
    group.columns = data<int32_t>(own[kColumns], ffi::S32, item, {n.parts});
    group.parameters = {doubles(kRates, {n.parts, n.components, 1, n.states, n.states}),
                        doubles(kTimes, {n.parts, 1, n.classes}),
                        doubles(kRoot, {n.parts, n.classes, n.states}),
                        doubles(kInvariant, {n.parts, n.states}),
                        nullptr,
                        doubles(kTipTables, {group.tables, n.symbols, n.states})};
    group.log_likelihoods = data<double>(results[1], ffi::F64, item, {n.patterns});

    const int64_t size = length(own[kStore], 0);
    double* kept = data<double>(results[0], ffi::F64, item, {size});
    require(kept == doubles(kStore, {size}) && reinterpret_cast<uintptr_t>(kept) % 64 == 0,
            "the store is not aligned, or not changed in place");
    auto *start = reinterpret_cast<std::byte*>(kept), *end = start + size * sizeof(double);
    add_blocks(group, columns, blocks, scratch, [&](size_t light, size_t dense) {
      return std::make_unique<BufferStore>(tips, room_, light, dense, start, end);
    });
  }

  const Room room_;
  const size_t groups_;
  size_t axes_;
  std::vector<ffi::AnyBuffer> in_, out_;
};

}  // namespace phylojax
