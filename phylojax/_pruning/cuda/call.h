// From the buffers of one XLA call to launches. sweep.py says what the buffers are.
#pragma once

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

enum Array {
  kChildren,
  kUses,
  kBlocks,
  kSpans,
  kPairs,
  kTable,
  kMatrices,
  kRows,
  kExponents,
  kTerms
};

template <class Real, class Device>
void run(Device device, Buffers& buffers, bool down) {
  Problem<Real> p{};
  Sizes& n = p.n;
  n.tips = buffers.length(kChildren, 1) + 1;
  n.blocks = buffers.length(kBlocks, 1);
  n.patterns = buffers.length(kTerms, 1);
  n.rows = buffers.length(kRows, 1);
  n.matrices = buffers.length(kMatrices, 3);
  n.classes = buffers.length(kMatrices, 2);
  n.states = buffers.length(kMatrices, 0);
  const int64_t nodes = 2 * n.tips - 1, rows = n.classes * n.rows, terms = n.classes * n.patterns;
  const int64_t matrices =
      buffers.length(kMatrices, 4) * n.matrices * n.classes * n.states * n.states;
  n.chains = buffers.at(kTerms + 1).element_count() / (down ? rows * n.states : terms);
  buffers.next(p.children, nodes - 1, n.chains);
  buffers.next(p.uses, nodes, n.chains);
  buffers.next(p.blocks, 3 * n.blocks, n.chains);
  buffers.next(p.spans, 3 * n.blocks * nodes, n.chains);
  buffers.next(p.pairs, 2 * buffers.length(kPairs, 1), n.chains);
  buffers.next(p.table, buffers.length(kTable, 1) * n.states, n.chains);
  buffers.next(p.matrices, matrices, n.chains);
  buffers.next(p.rows, rows * n.states, n.chains);
  buffers.next(p.exponents, rows, n.chains);
  buffers.next(p.terms, terms, n.chains);
  if (n.chains == 0) return;
  if (down) {
    buffers.next(p.adjoints, rows * n.states, n.chains);
    buffers.next(p.by_matrices, matrices, n.chains);
    device.clear(p.by_matrices.first, n.chains * matrices * sizeof(Real));
    device.template launch<Launch::kDown>(p);
  } else {
    buffers.next(p.powers, terms, n.chains);
    device.template launch<Launch::kTips>(p);
    device.template launch<Launch::kUp>(p);
  }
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
