// The entry point on a GPU. A team is a thread block.
#include <cuda_runtime.h>

#include <algorithm>

#include "call.h"

namespace phylojax::cuda {

struct ThreadBlock {
  template <class F>
  __device__ void each(int count, F visit) const {
    for (int k = threadIdx.x; k < count; k += blockDim.x) visit(k);
  }
  __device__ void wait() const { __syncthreads(); }
  template <class Real>
  __device__ void add(Real* to, Real x) const {
    atomicAdd(to, x);
  }
};

constexpr int kThreads = 256, kThreadsForTips = 32;

template <Launch kLaunch, class Real>
__global__ void __launch_bounds__(kThreads)
    kernel(const __grid_constant__ Problem<Real> problem, int64_t teams) {
  for (int64_t team = blockIdx.x; team < teams; team += gridDim.x) {
    run_team<kLaunch>(problem, ThreadBlock{}, team);
  }
}

struct Gpu {
  cudaStream_t stream;

  static void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
  }

  void clear(void* first, size_t bytes) const { check(cudaMemsetAsync(first, 0, bytes, stream)); }

  template <Launch kLaunch, class Real>
  void launch(const Problem<Real>& problem) const {
    const int64_t teams = teams_of(kLaunch, problem.n);
    const auto grid = static_cast<unsigned>(std::min<int64_t>(teams, 1 << 30));
    const int threads = kLaunch == Launch::kTips ? kThreadsForTips : kThreads;
    kernel<kLaunch><<<grid, threads, 0, stream>>>(problem, teams);
    check(cudaGetLastError());
  }
};

ffi::Error on_gpu(cudaStream_t stream, ffi::RemainingArgs arguments, ffi::RemainingRets results) {
  return handle(Gpu{stream}, arguments, results);
}

}  // namespace phylojax::cuda

XLA_FFI_DEFINE_HANDLER_SYMBOL(phylojax_walk, phylojax::cuda::on_gpu,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::PlatformStream<cudaStream_t>>()
                                  .RemainingArgs()
                                  .RemainingRets());
