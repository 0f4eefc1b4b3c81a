// Runs the CUDA engine's per-thread source on the host.
//
// From one wait to the next, each thread of a team runs alone, the last one first. Code that reads
// what another thread writes, without having waited for it, therefore gives wrong numbers here.
#include <cstring>
#include <vector>

#include "call.h"

namespace phylojax::cuda {

struct Team {
  int64_t thread, threads, wanted;
  int64_t* stretch;

  template <class F>
  void each(int count, F visit) const {
    for (int k = thread; *stretch == wanted && k < count; k += threads) visit(k);
  }
  void wait() const { ++*stretch; }
  template <class Real>
  void add(Real* to, Real x) const {
    *to += x;
  }
};

struct Host {
  void clear(void* first, size_t bytes) const { std::memset(first, 0, bytes); }

  template <Way kWay, int kStates, class Real>
  void launch(const Problem<Real>& problem) const {
    constexpr int kThreads = 3;
    for (int step = 0; step < problem.n.batches; ++step) {
      for (int64_t task = int64_t{problem.n.tasks} - 1; task >= 0; --task) {
        std::vector<Real> scratch(problem.n.scratch_cells, NAN);
        for (int64_t wanted = 0, last = 0; wanted <= last; ++wanted) {
          for (int64_t thread = kThreads - 1; thread >= 0; --thread) {
            last = 0;
            const Team team{thread, kThreads, wanted, &last};
            run_task<kWay, kStates>(problem, team, scratch.data(), step, task);
          }
        }
      }
    }
  }
};

ffi::Error on_host(ffi::RemainingArgs arguments, ffi::RemainingRets results) {
  return handle(Host{}, arguments, results);
}

}  // namespace phylojax::cuda

XLA_FFI_DEFINE_HANDLER_SYMBOL(phylojax_walk, phylojax::cuda::on_host,
                              xla::ffi::Ffi::Bind().RemainingArgs().RemainingRets());
