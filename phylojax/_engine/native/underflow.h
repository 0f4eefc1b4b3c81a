// Prunes a block in plain floats, and again in extended range the patterns that underflow has
// harmed. ../jax/underflow.py explains the test.
#pragma once

#include "extended_sweep.h"
#include "sweep.h"

namespace phylojax {

constexpr double kSafeLogLikelihood = -620, kTolerance = 1e-11;
constexpr double kValueFloor = 0x1p-480, kGradientFloor = 0x1p-140;

// Those of the block, after a way up on which something underflowed.
template <class Layout>
std::vector<int64_t> harmed_patterns(const Task& task, const Sweep<Layout>& sweep,
                                     Scratch& scratch) {
  const Block block = task.plan.blocks[task.block];
  const double* lower = task.log_likelihoods + block.first;
  std::vector<int64_t> unlikely, harmed;
  for (int64_t i = 0; i < block.count; ++i) {
    if ((task.gradient ? sweep.least_of_classes(i) : lower[i]) < kSafeLogLikelihood)
      unlikely.push_back(i);
  }
  if (unlikely.empty()) return {};
  Task value = task;
  value.gradient = nullptr, value.vectors = nullptr;
  double* upper = scratch.take<double>(block.count);
  Sweep<Layout>(value, scratch).up(upper, task.gradient ? kGradientFloor : kValueFloor);
  for (int64_t i : unlikely) {
    if (upper[i] > lower[i] + kTolerance) harmed.push_back(i);
  }
  return harmed;
}

template <class Layout>
void prune_block(const Task& task) {
  const Block block = task.plan.blocks[task.block];
  Scratch scratch;
  Sweep<Layout> sweep(task, scratch);
  std::vector<int64_t> harmed;
  [[maybe_unused]] const bool has_underflowed = sweep.up(task.log_likelihoods + block.first);
  if constexpr (!Range<typename Layout::Real>::kSingle) {
    if (has_underflowed) harmed = harmed_patterns(task, sweep, scratch);
  }
  if (task.gradient) {
    double* weights = scratch.take<double>(block.count);
    std::copy_n(task.weights + block.first, block.count, weights);
    for (int64_t pattern : harmed) weights[pattern] = 0;
    sweep.down(weights);
  }
  if (!harmed.empty()) ExtendedSweep(task).run(harmed);
}

template <class Real>
void run_task(const Task& task) {
  [[maybe_unused]] FlushSubnormals flush;
  with_layout<Real>(task.n.states,
                    [&](auto layout) { prune_block<typename decltype(layout)::type>(task); });
}

}  // namespace phylojax
