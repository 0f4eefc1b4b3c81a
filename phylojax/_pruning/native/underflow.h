// Prunes a block in plain floats, and again in extended range the patterns that underflow has
// harmed. ../underflow.py explains the test.
#pragma once

#include "extended_sweep.h"
#include "sweep.h"

namespace phylojax {

constexpr double kSafeLogLikelihood = -620, kTolerance = 1e-11;
constexpr double kFloor = 0x1p-800;  // far above all that can underflow in one step

// Those of the block, given lower bounds on their log-likelihoods.
template <class Layout>
std::vector<int64_t> harmed_patterns(Task task, const double* lower, Scratch& scratch) {
  const int64_t count = task.plan.blocks[task.block].count;
  auto is_unlikely = [](double log) { return log < kSafeLogLikelihood; };
  if (std::none_of(lower, lower + count, is_unlikely)) return {};
  task.gradient = nullptr, task.vectors = nullptr;
  double* upper = scratch.take<double>(count);
  Sweep<Layout>(task, scratch).up(upper, kFloor);
  std::vector<int64_t> harmed;
  for (int64_t i = 0; i < count; ++i) {
    if (is_unlikely(lower[i]) && upper[i] > lower[i] + kTolerance) harmed.push_back(i);
  }
  return harmed;
}

template <class Layout>
void prune_block(const Task& task) {
  const Block block = task.plan.blocks[task.block];
  double* logs = task.log_likelihoods + block.first;
  Scratch scratch;
  Sweep<Layout> sweep(task, scratch);
  std::vector<int64_t> harmed;
  [[maybe_unused]] const bool has_underflowed = sweep.up(logs);
  if constexpr (!Range<typename Layout::Real>::kSingle) {
    if (has_underflowed) harmed = harmed_patterns<Layout>(task, logs, scratch);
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
