// Prunes a block in plain floats, and again in extended range the patterns that underflow has
// harmed. ../jax/underflow.py explains the test.
#pragma once

#include "extended_sweep.h"
#include "parallel.h"
#include "repeats.h"
#include "sweep.h"
#include "tangents.h"

namespace phylojax {

constexpr double kSafeLogLikelihood = -620, kTolerance = 1e-11;
constexpr double kValueFloor = 0x1p-480, kGradientFloor = 0x1p-140;

// How a block may be shared out. Only the number of threads depends on the machine.
struct Sharing {
  xla::ffi::ThreadPool& pool;
  int64_t threads, blocks;  // for this one, and in the whole call
};

// Those of the block, after a way up on which something underflowed.
template <class Layout>
std::vector<int64_t> harmed_patterns(const Task& task, const double* lower, const double* least) {
  const int64_t count = task.plan.blocks[task.block].count;
  std::vector<int64_t> unlikely, harmed;
  for (int64_t i = 0; i < count; ++i) {
    if (least[i] < kSafeLogLikelihood) unlikely.push_back(i);
  }
  if (unlikely.empty()) return {};
  Task value = task;
  value.direction = nullptr, value.gradient = nullptr, value.vectors = nullptr;
  Scratch scratch;
  Sweep<Layout> sweep(value, nullptr, scratch);
  for (int64_t pass = 0; pass < passes_of<Layout>(task.n); ++pass)
    sweep.up(pass, task.order.nodes,
             task.gradient || task.direction ? kGradientFloor : kValueFloor);
  double* upper = scratch.take<double>(count);
  sweep.mixture().log_likelihoods(task.parameters.invariant, upper);
  for (int64_t i : unlikely) {
    if (upper[i] > lower[i] + kTolerance) harmed.push_back(i);
  }
  return harmed;
}

// Between the ways up and down: sets the results and the slopes, and returns the harmed patterns.
template <class Plain>
std::vector<int64_t> turn(const Task& task, Mixture& mixture, bool has_underflowed) {
  const Block block = task.plan.blocks[task.block];
  Scratch scratch;
  double* results = task.log_likelihoods + block.first;
  double* logs = task.direction ? scratch.take<double>(block.count) : results;
  const bool has_derivatives = task.gradient || task.direction;
  const double* least =
      has_underflowed && has_derivatives ? mixture.least_of_classes(scratch) : logs;
  mixture.log_likelihoods(task.parameters.invariant, logs);
  if (task.direction) mixture.tangents(task.direction->invariant, results);
  std::vector<int64_t> harmed;
  if constexpr (!Range<typename Plain::Real>::kSingle) {
    if (has_underflowed) harmed = harmed_patterns<Plain>(task, logs, least);
  }
  if (task.gradient) {
    double* weights = scratch.take<double>(block.count);
    std::copy_n(task.weights + block.first, block.count, weights);
    for (int64_t pattern : harmed) weights[pattern] = 0;
    mixture.reverse(weights, task.gradient->invariant, task.direction ? results : nullptr);
  }
  return harmed;
}

// A job for each segment of each pass on the way up, the turn, and as many on the way down.
inline void add_jobs(const Segments& segments, int64_t passes, bool goes_down, Jobs& jobs) {
  const int32_t count = segments.work.size(), turn = passes * count;
  const std::vector<double> upward = segments.longest_paths(true);
  const std::vector<double> downward = segments.longest_paths(false);
  auto place = [&](int32_t job) { return (job / count + segments.places[job % count]) / passes; };
  for (int32_t job = 0; job < turn; ++job) jobs.add(upward[job % count], place(job));
  jobs.add(0, 0);
  for (int32_t job = 0; goes_down && job < turn; ++job) jobs.add(downward[job % count], place(job));
  for (int32_t first = 0; first < turn; first += count) {
    jobs.link(first, turn);
    if (goes_down) jobs.link(turn, turn + 1 + first);
    for (const auto [node, lower, upper] : segments.links) {
      jobs.link(first + lower, first + upper);
      if (goes_down) jobs.link(turn + 1 + first + upper, turn + 1 + first + lower);
    }
  }
}

// The number of segments to ask for, or 0 if the block is one job.
template <class Layout>
int64_t segments_wanted(const Task& task, Sharing sharing) {
  constexpr int64_t kMostLabels = 4;  // since each job has sums for each
  if (task.vectors || task.parameters.tips || task.n.labels > kMostLabels) return 0;
  // Up to four states the terms of a series are fixed, so a value does not depend on the cuts.
  if (sharing.threads < 2 && !task.gradient && task.n.states <= 4) return 0;
  const int64_t rows = rows_of(task.n, task.plan.spans_of(task.block));
  const int64_t wanted = segments_for(task.n, rows, passes_of<Layout>(task.n), sharing.blocks);
  return wanted && !Partials<Layout>::keeps_all(task, rows) ? 1 : wanted;
}

template <class Layout, class Plain = Layout>
std::vector<int64_t> sweep_block(const Task& task, Sharing sharing) {
  const int64_t passes = passes_of<Layout>(task.n), wanted = segments_wanted<Layout>(task, sharing);
  Scratch scratch;
  std::vector<int64_t> harmed;
  if (!wanted) {
    Sweep<Layout> sweep(task, nullptr, scratch);
    bool has_underflowed = false;
    for (int64_t pass = 0; pass < passes; ++pass)
      has_underflowed |= sweep.up(pass, task.order.nodes);
    harmed = turn<Plain>(task, sweep.mixture(), has_underflowed);
    if (!task.gradient) return harmed;
    for (int64_t pass = passes - 1; pass >= 0; --pass) sweep.down(pass, task.order.nodes);
    sweep.finish();
    return harmed;
  }
  const Segments segments(task.plan, task.n, task.order, task.plan.spans_of(task.block), wanted);
  const int64_t count = segments.work.size(), middle = passes * count;
  Sweep<Layout> shared(task, &segments, scratch);
  std::vector<typename Sweep<Layout>::Share> shares(task.gradient ? middle : 0);
  for (auto& share : shares) share = shared.new_share(scratch);
  std::atomic<bool> has_underflowed{false};
  Jobs jobs;
  add_jobs(segments, passes, task.gradient, jobs);
  jobs.run(sharing.pool, sharing.threads, [&](int64_t thread, int32_t job) {
    [[maybe_unused]] FlushSubnormals flush;
    Scratch own;
    for (Sweep<Layout> sweep(shared, own); job >= 0; job = jobs.next(thread, job)) {
      if (const int64_t k = job - middle - 1; k >= 0) {
        sweep.down(k / count, segments.nodes[k % count], &shares[k]);
      } else if (job == middle) {
        harmed = turn<Plain>(task, sweep.mixture(), has_underflowed);
      } else if (sweep.up(job / count, segments.nodes[job % count])) {
        has_underflowed = true;
      }
    }
  });
  for (size_t k = 0; k < shares.size(); ++k) shared.add(k / count, shares[k]);
  if (task.gradient) shared.finish();
  return harmed;
}

// Gives a plan that has only symbols the rows of the task's block.
inline void add_rows(Task& task, Scratch& scratch) {
  const Sizes& n = task.n;
  Plan& plan = task.plan;
  const Block block = plan.blocks[task.block];
  require(block.count < 1 << 16 && n.nodes() * block.count < int64_t{1} << 31,
          "a block is too long");
  auto show = [&](int64_t tip, uint16_t* out) -> int64_t {
    if (plan.branches[tip] < 0 && !task.vectors) return 0;
    if (task.parameters.tips) return std::iota(out, out + block.count, 0), block.count;
    const int64_t first = tip * n.patterns + block.first;
    return plan.short_symbols ? copy_symbols(plan.short_symbols + first, block.count, out)
                              : copy_symbols(plan.long_symbols + first, block.count, out);
  };
  const double cost = n.classes * std::max<int64_t>(n.states * n.states, 16) / 6.0;
  Span* spans = scratch.take<Span>(n.nodes());
  Pair* pairs = scratch.take<Pair>(n.nodes() * block.count);
  task.n.rows =
      find_rows(show, n.tips, block.count, plan.children,
                task.vectors ? 0 : cost * (task.gradient ? 3 : 1), &spans->first, &pairs->left);
  plan.spans = spans, plan.pairs = pairs, plan.most_nodes = 0;
}

inline void prune_block(Task task, Sharing sharing, bool single) {
  Scratch scratch;
  if (!task.plan.spans) add_rows(task, scratch);
  std::vector<int64_t> harmed;
  if (single && !task.direction) {
    with_layout<float>(task.n.states, [&](auto layout) {
      sweep_block<typename decltype(layout)::type>(task, sharing);
    });
  } else {
    harmed = with_layout<double>(task.n.states, [&](auto layout) {
      using Plain = typename decltype(layout)::type;
      return task.direction ? sweep_block<Tangents<Plain>, Plain>(task, sharing)
                            : sweep_block<Plain>(task, sharing);
    });
  }
  if (harmed.empty()) return;
  task.direction ? ExtendedSweep<WithTangent>(task).run(harmed)
                 : ExtendedSweep<Extended>(task).run(harmed);
}

}  // namespace phylojax
