// The entry points. baseline.cpp, avx2.cpp and avx512.cpp each compile this into a library of its
// own, so that no code for a newer processor can be linked into an older one's path.
#pragma once

#include <optional>

#include "call.h"
#include "parallel.h"
#include "planning.h"
#include "program_call.h"
#include "underflow.h"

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
    if (call.by_tips)
      std::fill_n(call.by_tips, call.batch * n_.tips * n_.patterns * n_.states, 0.0);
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
  static constexpr double* P::* kArrays[] = {&P::rates,     &P::times,    &P::root,
                                             &P::invariant, &P::matrices, &P::table};
  static constexpr int kCount = std::size(kArrays);

  struct Own {
    Parameters<double> target;
    std::vector<double> arrays[kCount];
  };

  Parameters<double> result(int64_t item, int64_t part) const {
    return call_.gradient.skip(item * n_.parts + part, n_);
  }

  const Call& call_;
  const Sizes& n_;
  const bool is_alone_;
  std::vector<Own> own_;
};

inline void run(ffi::ThreadPool& pool, const Call& call, bool single) {
  const Sizes& n = call.n;
  if (call.batch == 0) return;
  std::vector<Sizes> sizes;
  std::vector<Slots> slots;
  double rows = 0;
  for (int64_t i = 0; i < call.plans(); ++i) {
    const Plan plan = call.plan(i);
    check_plan(plan, sizes.emplace_back(without_padding(plan, n)));
    slots.emplace_back(plan, sizes[i]);
    rows += call.tips ? n.nodes() * n.patterns : std::min(n.rows, sizes[i].nodes() * n.patterns);
  }
  std::fill_n(call.log_likelihoods, call.batch * n.patterns, 0.0);  // for those in no block
  const double work = rows * call.batch / call.plans() * n.classes * n.states * n.states;
  const double threads =
      std::min<double>(pool.num_threads(), work / kWorkPerThread * (call.weights ? 3 : 1));
  std::optional<Gradients> gradients;
  if (call.weights) gradients.emplace(call, threads < 2);
  run_tasks(pool, static_cast<int64_t>(threads), call.batch * n.blocks, [&](int64_t index) {
    const int64_t item = index / n.blocks, block = index % n.blocks, which = item % call.plans();
    if (block >= sizes[which].blocks) return;
    const Plan plan = call.plan(which);
    const int64_t tips = item * n.tips * n.patterns * n.states;
    Task task{sizes[which],
              plan,
              slots[which],
              block,
              call.parameters.skip(item * n.parts + plan.blocks[block].part, n),
              call.log_likelihoods + item * n.patterns,
              nullptr,
              nullptr,
              nullptr,
              call.tips ? call.tips + tips : nullptr,
              call.by_tips ? call.by_tips + tips : nullptr};
    Parameters<double> gradient;
    if (gradients) {
      gradient = gradients->of(item, plan, block);
      task.weights = call.weights + item * n.patterns;
      task.gradient = &gradient;
    }
    Vectors vectors;
    if (call.vectors.inside) {
      const int64_t skipped = item * n.nodes() * n.patterns * n.classes * n.states;
      vectors = {call.vectors.inside + skipped, call.vectors.exponents + skipped,
                 call.vectors.outside + skipped};
      task.vectors = &vectors;
    }
    single ? run_task<float>(task) : run_task<double>(task);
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
                        ffi::RemainingRets results, int64_t given, bool single) {
  return guarded([&] { run(pool, Call(arguments, results, given), single); });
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

inline ffi::Error plan_call(Indices<2> given, Indices<1> given_branches, Shorts symbols,
                            Indices<2> blocks, ffi::Result<Indices<2>> steps,
                            ffi::Result<Indices<1>> branches, ffi::Result<Indices<3>> spans,
                            ffi::Result<Shorts> pairs) {
  return guarded([&] {
    plan_tree(given, given_branches, symbols, blocks, *steps, *branches, *spans, *pairs);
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
                                  .Attr<bool>("single"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(phylojax_follow, phylojax::follow_program,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::ThreadPool>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attr<int64_t>("light")
                                  .Attr<int64_t>("slots"));

using phylojax::Indices, phylojax::Shorts;
XLA_FFI_DEFINE_HANDLER_SYMBOL(phylojax_plan, phylojax::plan_call,
                              xla::ffi::Ffi::Bind()
                                  .Arg<Indices<2>>()
                                  .Arg<Indices<1>>()
                                  .Arg<Shorts>()
                                  .Arg<Indices<2>>()
                                  .Ret<Indices<2>>()
                                  .Ret<Indices<1>>()
                                  .Ret<Indices<3>>()
                                  .Ret<Shorts>());

// Returns -1 if memory runs out.
extern "C" int64_t phylojax_find_rows(int64_t tips, int64_t patterns, const uint16_t* symbols,
                                      const int32_t* children, int64_t* spans, int32_t* pairs) {
  try {
    return phylojax::find_rows(symbols, tips, patterns, children, spans, pairs);
  } catch (const std::bad_alloc&) {
    return -1;
  }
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
