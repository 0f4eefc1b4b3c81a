// The entry points. baseline.cpp, avx2.cpp and avx512.cpp each compile this into a library of its
// own, so that no code for a newer processor can be linked into an older one's path.
#pragma once

#include <optional>

#include "block.h"
#include "call.h"
#include "history_call.h"
#include "program_call.h"
#include "program_runner.h"
#include "routing.h"
#include "site.h"

namespace phylojax {

// Multiply-adds that make it worth waking another thread.
constexpr double kWorkPerThread = 1e6;

// A part's first block adds straight to the result. Each later block has a gradient of its own,
// and they are summed in order, so that the result does not depend on the threads. Each block adds
// to a given matrix's gradient only once, so a lone thread needs no copies of that large array.
class Gradients {
 public:
  Gradients(const Call& call, bool is_alone) : call_(call), n_(call.n), is_alone_(is_alone) {
    const Parameters<double> end = call.gradient.skip(call.batch * n_.parts, n_);
    for (auto array : kArrays) std::fill(call.gradient.*array, end.*array, 0.0);
    if (call.gradient.tips)
      std::fill_n(call.gradient.tips, call.batch * n_.tips * n_.patterns * n_.states, 0.0);
    own_.resize(call.batch * n_.blocks);
  }

  Parameters<double> of(int64_t item, const Plan& plan, int64_t block) {
    if (block == 0 || plan.blocks[block].part != plan.blocks[block - 1].part) {
      return result(item, plan.blocks[block].part);
    }
    Own& own = own_[item * n_.blocks + block];
    own.target = result(item, plan.blocks[block].part);
    const Parameters<double> end = own.target.skip(1, n_);
    Parameters<double> gradient = own.target;
    for (int k = 0; k < kCount; ++k) {
      if (!(end.*kArrays[k]) || (is_alone_ && kArrays[k] == &P::matrices)) continue;
      own.arrays[k].resize(end.*kArrays[k] - own.target.*kArrays[k]);
      gradient.*kArrays[k] = own.arrays[k].data();
    }
    return gradient;
  }

  void sum() const {
    for (const Own& own : own_) {
      for (int k = 0; k < kCount; ++k) {
        for (size_t i = 0; i < own.arrays[k].size(); ++i)
          (own.target.*kArrays[k])[i] += own.arrays[k][i];
      }
    }
  }

 private:
  using P = Parameters<double>;
  static constexpr double* P::*kArrays[] = {&P::rates,     &P::times,    &P::root,
                                            &P::invariant, &P::matrices, &P::table};
  static constexpr int kCount = std::size(kArrays);

  struct Own {
    Parameters<double> target;
    std::vector<double> arrays[kCount];
  };

  Parameters<double> result(int64_t item, int64_t part) const {
    return call_.select(call_.gradient, item, part);
  }

  const Call& call_;
  const Sizes& n_;
  const bool is_alone_;
  std::vector<Own> own_;
};

// A plan that has been checked. One that came without a route gets one, unless it is for vectors.
struct Checked {
  struct Tree {
    Sizes n;
    Plan plan;
    Order order;
  };

  std::unique_ptr<bool[]> none_flipped;
  std::optional<Route> route;
  std::optional<Tree> given, routed;

  Checked(const Call& call, int64_t item) {
    Plan plan = call.plan(item);
    Sizes n = without_padding(plan, call.n);
    check_plan(plan, n);
    const bool has_prior = plan.branches[n.tips - 1] == kPrior;
    require(has_prior == !!plan.spans && plan.branches[n.root()] == -1, "the root is misplaced");
    require(has_prior || n.tips == call.n.tips, "steps without rows cannot be padded");
    if (!has_prior) plan.flipped = (none_flipped = std::make_unique<bool[]>(n.branches)).get();
    given = {n, plan, Order(plan, n)};
    if (has_prior || call.vectors.inside) return;
    route.emplace(plan, n).replace(plan, n);
    routed = {n, plan, Order(plan, n)};
  }
};

inline void run(ffi::ThreadPool& pool, const Call& call, bool single) {
  const Sizes& n = call.n;
  if (call.batch == 0) return;
  std::vector<Checked> plans;
  double rows = 0, blocks = 0;  // of an average item
  for (int64_t i = 0; i < call.plans(); ++i) {
    const Sizes& own = plans.emplace_back(call, i).given->n;
    const double all = own.nodes() * n.patterns;  // of which an eighth may be left
    rows += (n.rows ? std::min<double>(n.rows, all) : all / (n.blocks < n.patterns ? 8 : 1)) /
            call.plans();
    blocks += 1.0 * own.blocks / call.plans();
  }
  std::fill_n(call.log_likelihoods, call.batch * n.patterns, 0.0);  // for those in no block
  const double work = rows * call.batch * n.classes * n.states * n.states * (call.weights ? 3 : 1) *
                      (call.direction.root ? 3 : 1);
  const int64_t threads = std::min<double>(pool.num_threads(), work / kWorkPerThread);
  const int64_t tasks = std::max(std::llround(blocks * call.batch), 1LL);
  const Sharing sharing{pool, (threads + tasks - 1) / tasks, tasks};
  std::optional<Gradients> gradients;
  if (call.weights) gradients.emplace(call, threads < 2);
  run_tasks(pool, std::min(threads, tasks), call.batch * n.blocks, [&](int64_t index) {
    const int64_t item = index / n.blocks, block = index % n.blocks;
    const Checked& own = plans[item % call.plans()];
    if (block >= own.given->n.blocks) return;
    const int64_t part = own.given->plan.blocks[block].part;
    const Parameters<const double> direction = call.select(call.direction, item, part);
    const Parameters<double> gradient =
        gradients ? gradients->of(item, own.given->plan, block) : Parameters<double>{};
    const Vectors vectors = call.vectors_of(item);
    auto task = [&](const Checked::Tree& tree) {
      return Task{tree.n,
                  tree.plan,
                  tree.order,
                  block,
                  call.select(call.parameters, item, part),
                  call.log_likelihoods + item * n.patterns,
                  direction.root ? &direction : nullptr,
                  gradients ? call.weights + item * n.patterns : nullptr,
                  gradients ? &gradient : nullptr,
                  vectors.inside ? &vectors : nullptr};
    };
    [[maybe_unused]] FlushSubnormals flush;
    if (!prune_site(task(*own.given)))
      prune_block(task(own.routed ? *own.routed : *own.given), sharing, single);
  });
  if (gradients) gradients->sum();
}

template <class F>
ffi::Error guarded(F work) {
  try {
    work();
    return ffi::Error::Success();
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "phylojax: not enough memory for this likelihood"};
  } catch (const std::exception& error) {
    return ffi::Error::InvalidArgument(std::string("phylojax: ") + error.what());
  }
}

inline ffi::Error prune(ffi::ThreadPool pool, ffi::RemainingArgs arguments,
                        ffi::RemainingRets results, int64_t given, int64_t wanted, bool has_rows,
                        bool has_direction, bool single) {
  return guarded([&] {
    const Call::Form form{uint64_t(given), uint64_t(wanted), has_rows, has_direction};
    run(pool, Call(arguments, results, form), single);
  });
}

inline ffi::Error follow_program(ffi::ThreadPool pool, ffi::RemainingArgs arguments,
                                 ffi::RemainingRets results, int64_t light, int64_t slots) {
  return guarded([&] {
    const ProgramCall call(arguments, results, {light, slots});
    const double threads = std::min<double>(pool.num_threads(), 3 * call.work() / kWorkPerThread);
    run_tasks(pool, static_cast<int64_t>(threads), call.batch(),
              [&](int64_t item) { call.run(item); });
  });
}

// Outside XLA: the message of what went wrong, or null. It is empty if memory ran out.
template <class F>
const char* failure_of(F work) {
  static thread_local ffi::Error error;
  if ((error = guarded(work)).success()) return nullptr;
  return error.errc() == ffi::ErrorCode::kResourceExhausted ? "" : error.message().c_str();
}

template <int kRank>
using Indices = ffi::Buffer<ffi::S32, kRank>;

inline ffi::Error steps_call(Indices<1> parents, ffi::Result<Indices<2>> children,
                             ffi::Result<Indices<1>> branches,
                             ffi::Result<ffi::Buffer<ffi::PRED, 0>> is_tree) {
  return guarded([&] {
    const size_t tips = children->dimensions()[0] + 1, root = parents.element_count();
    require(tips > 1 && children->dimensions()[1] == 2 &&
                branches->element_count() == 2 * tips - 1 && root >= tips && root < 2 * tips - 1,
            "an array has the wrong shape");
    *is_tree->typed_data() =
        find_steps(parents.typed_data(), root, tips,
                   reinterpret_cast<Children*>(children->typed_data()), branches->typed_data());
  });
}

inline ffi::Error history_call(ffi::RemainingArgs arguments, ffi::RemainingRets results,
                               std::string_view operation) {
  using namespace histories;
  return guarded([&] {
    (operation == "score" ? score : operation == "redraw" ? redraw : regraft)({arguments, results});
  });
}

}  // namespace phylojax

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(phylojax_prune, phylojax::prune,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::ThreadPool>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attr<int64_t>("given")
                                  .Attr<int64_t>("wanted")
                                  .Attr<bool>("has_rows")
                                  .Attr<bool>("has_direction")
                                  .Attr<bool>("single"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(phylojax_follow, phylojax::follow_program,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::ThreadPool>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attr<int64_t>("light")
                                  .Attr<int64_t>("slots"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    phylojax_histories, phylojax::history_call,
    xla::ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attr<std::string_view>("operation"));

using phylojax::Indices;
XLA_FFI_DEFINE_HANDLER_SYMBOL(phylojax_steps, phylojax::steps_call,
                              xla::ffi::Ffi::Bind()
                                  .Arg<Indices<1>>()
                                  .Ret<Indices<2>>()
                                  .Ret<Indices<1>>()
                                  .Ret<xla::ffi::BufferR0<xla::ffi::PRED>>());

using phylojax::ProgramRunner;
extern "C" const char* phylojax_open_runner(const ProgramRunner::Settings* settings,
                                            const ProgramRunner::GroupSizes* sizes,
                                            const ProgramRunner::GroupArrays* arrays,
                                            double* lengths, ProgramRunner** runner) {
  return phylojax::failure_of(
      [&] { *runner = new ProgramRunner(*settings, sizes, arrays, lengths); });
}

extern "C" const char* phylojax_run(ProgramRunner* runner, const phylojax::Instruction* program,
                                    int64_t count, double least, double* scores) {
  return phylojax::failure_of([&] { runner->run(program, count, least, scores); });
}

extern "C" void phylojax_close_runner(ProgramRunner* runner) { delete runner; }

// Returns -1 if memory runs out.
extern "C" int64_t phylojax_find_rows(int64_t tips, int64_t patterns, const uint16_t* symbols,
                                      const int32_t* children, int64_t* spans, int32_t* pairs) {
  try {
    auto show = [&](int64_t tip, int32_t* out) {
      return phylojax::copy_symbols(symbols + tip * patterns, patterns, out);
    };
    const auto* steps = reinterpret_cast<const phylojax::Children*>(children);
    return phylojax::find_rows(show, tips, patterns, steps, 1e18, spans, pairs);
  } catch (const std::bad_alloc&) {
    return -1;
  }
}

// For benchmarks, of one block of a checked plan: its jobs on the way up, the rows of them all, and
// the most rows that must be done in turn. `sizes` are the tips, blocks, classes and states.
extern "C" void phylojax_describe_jobs(const int64_t* sizes, const phylojax::Children* children,
                                       const phylojax::Span* spans, double* out) {
  using namespace phylojax;
  Sizes n{sizes[0]};
  n.classes = sizes[2], n.states = sizes[3];
  const Plan plan{children};
  const int64_t passes = n.states > 4 ? n.classes : passes_of<Narrow<double>>(n);
  const int64_t wanted = segments_for(n, rows_of(n, spans), passes, sizes[1]);
  const Segments segments(plan, n, Order(plan, n), spans, std::max<int64_t>(wanted, 1));
  out[0] = wanted ? passes * segments.work.size() : 1;
  out[1] = passes * std::accumulate(segments.work.begin(), segments.work.end(), 0.0);
  out[2] = wanted ? segments.longest_paths(false)[0] : out[1];
}

// How many of baseline, AVX2 and AVX-512 this processor runs. Ask the baseline library.
extern "C" int phylojax_supported_targets() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
    return avx512 ? 3 : 2;
  }
#endif
  return 1;
}

#pragma GCC visibility pop
