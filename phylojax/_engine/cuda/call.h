// From the buffers of one XLA call to launches. engine.py says what the buffers are.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>

#include "walk.h"
#include "xla/ffi/api/ffi.h"

namespace phylojax::cuda {

namespace ffi = xla::ffi;

// Hands out the arguments and then the results, in order. Sizes come from the last axes, so that
// vmap may put one of chains before them.
class Buffers {
 public:
  Buffers(const ffi::RemainingArgs& arguments, const ffi::RemainingRets& results)
      : arguments_(arguments), results_(results) {}

  ffi::AnyBuffer at(size_t k) const {
    if (k >= arguments_.size() + results_.size()) throw std::invalid_argument("too few arrays");
    return k < arguments_.size() ? *arguments_.get<ffi::AnyBuffer>(k)
                                 : **results_.get<ffi::AnyBuffer>(k - arguments_.size());
  }

  int64_t length(size_t k, size_t from_last) const {
    const auto shape = at(k).dimensions();
    if (from_last >= shape.size()) throw std::invalid_argument("an array has too few axes");
    return shape[shape.size() - 1 - from_last];
  }

  bool has_more() const { return taken_ < arguments_.size() + results_.size(); }

  // The next array, which has so many cells for one chain, or for each.
  template <class T>
  void next(Chains<T>& array, int64_t cells, int64_t chains) {
    const ffi::AnyBuffer buffer = at(taken_++);
    const auto given = static_cast<int64_t>(buffer.size_bytes() / sizeof(T));
    if (given != cells && given != cells * chains) {
      throw std::invalid_argument("wrong shape or type of array " + std::to_string(taken_));
    }
    array = {static_cast<T*>(buffer.untyped_data()), given == cells ? 0 : cells};
  }

 private:
  const ffi::RemainingArgs& arguments_;
  const ffi::RemainingRets& results_;
  size_t taken_ = 0;
};

enum Array { kSources, kUses, kCounts, kTable, kMatrices, kRows, kExponents };

constexpr int kMostTaskRows = 32;
constexpr int64_t kScratchBytes = 48 << 10;  // what a thread block may have on any GPU

inline int narrowed(int64_t size) {
  if (size > INT32_MAX) throw std::invalid_argument("too many rows, classes and chains at once");
  return static_cast<int>(size);
}

inline Sizes sizes_of(const Buffers& buffers, int64_t cell_bytes) {
  Sizes n{};
  n.batches = narrowed(buffers.length(kSources, 3));
  n.tiles = narrowed(buffers.length(kSources, 1));
  n.tile_rows = narrowed(buffers.length(kSources, 0));
  n.symbols = narrowed(buffers.length(kTable, 1));
  n.classes = narrowed(buffers.length(kMatrices, 2));
  n.states = narrowed(buffers.length(kMatrices, 0));
  n.rows = narrowed(int64_t{n.batches} * n.tiles * n.tile_rows);
  if (n.rows == 0 || n.classes == 0) return n;
  n.chains = narrowed(buffers.at(kExponents).element_count() / (n.classes * n.rows));
  const int64_t row_cells = 2 * (n.states | 1), room = kScratchBytes / (row_cells * cell_bytes);
  n.task_rows = std::min<int64_t>(room / kGroup * kGroup, kMostTaskRows);
  if (n.task_rows == 0) throw std::invalid_argument("too many states: use the engine 'jax'");
  n.scratch_cells = n.task_rows * row_cells;
  n.runs = (n.tile_rows + n.task_rows - 1) / n.task_rows;
  n.tasks = narrowed(int64_t{n.chains} * n.classes * n.tiles * n.runs);
  return n;
}

template <Way kWay, class Real, class Device>
void launch(Device device, const Problem<Real>& problem) {
  problem.n.states == 4 ? device.template launch<kWay, 4>(problem)
                        : device.template launch<kWay, 0>(problem);
}

template <class Real, class Device>
void run(Device device, Buffers& buffers, bool down) {
  Problem<Real> p{sizes_of(buffers, sizeof(Real))};
  const Sizes& n = p.n;
  if (n.tasks == 0) return;
  const int64_t tiles = int64_t{n.batches} * n.tiles, rows = n.classes * n.rows;
  const int64_t matrices = buffers.length(kMatrices, 3) * n.classes * n.states * n.states;
  buffers.next(p.sources, 2 * n.rows, n.chains);
  buffers.next(p.uses, tiles, n.chains);
  buffers.next(p.counts, tiles, n.chains);
  buffers.next(p.table, int64_t{n.symbols} * n.states, n.chains);
  buffers.next(p.matrices, matrices, n.chains);
  buffers.next(p.rows, rows * n.states, n.chains);
  buffers.next(p.exponents, rows, n.chains);
  if (!down) return launch<Way::kUp>(device, p);
  buffers.next(p.adjoints, rows * n.states, n.chains);  // an argument,
  buffers.next(p.adjoints, rows * n.states, n.chains);  // and the result in the same memory
  buffers.next(p.by_matrices, matrices, n.chains);
  device.clear(p.by_matrices.first, n.chains * matrices * sizeof(Real));
  if (buffers.has_more()) {
    const int64_t table = int64_t{n.classes} * n.symbols * n.states;
    buffers.next(p.by_table, table, n.chains);
    device.clear(p.by_table.first, n.chains * table * sizeof(Real));
  }
  launch<Way::kDown>(device, p);
}

template <class Device>
ffi::Error handle(Device device, ffi::RemainingArgs arguments, ffi::RemainingRets results) {
  try {
    Buffers buffers(arguments, results);
    const bool down = arguments.size() > kRows;
    buffers.at(kMatrices).element_type() == ffi::F32 ? run<float>(device, buffers, down)
                                                     : run<double>(device, buffers, down);
    return ffi::Error::Success();
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string("phylojax: ") + error.what());
  }
}

}  // namespace phylojax::cuda
