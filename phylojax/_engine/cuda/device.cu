// The entry point on a GPU. A team is a warp for four states, and otherwise a thread block.
#include <cooperative_groups.h>
#include <cuda_runtime.h>

#include <algorithm>

#include "call.h"

namespace phylojax::cuda {

template <int kStates>
struct Team {
  static constexpr int kThreads = kStates ? 32 : 256;
  // Thread blocks are large, so that few have to meet between the steps.
  static constexpr int kBlockThreads = kStates ? 512 : kThreads, kBlocksAtOnce = kStates ? 2 : 3;
  static constexpr int kInBlock = kBlockThreads / kThreads;

  template <class F>
  __device__ void each(int count, F visit) const {
#pragma unroll 1
    for (int k = threadIdx.x % kThreads; k < count; k += kThreads) visit(k);
  }
  __device__ void wait() const { kInBlock > 1 ? __syncwarp() : __syncthreads(); }
  template <class Real>
  __device__ void add(Real* to, Real x) const {
    atomicAdd(to, x);
  }
};

template <Way kWay, int kStates, class Real>
__global__ void __launch_bounds__(Team<kStates>::kBlockThreads, Team<kStates>::kBlocksAtOnce)
    walk(const __grid_constant__ Problem<Real> problem) {
  using Own = Team<kStates>;
  extern __shared__ double shared[];
  const Sizes& n = problem.n;
  const uint32_t team = threadIdx.x / Own::kThreads;
  Real* scratch = reinterpret_cast<Real*>(shared) + team * n.scratch_cells;
  for (int step = 0; step < n.batches; ++step) {
    if (step) cooperative_groups::this_grid().sync();
    // Padding comes last in a batch, so consecutive tasks go to different thread blocks.
    for (uint32_t task = team * gridDim.x + blockIdx.x; task < n.tasks;
         task += Own::kInBlock * gridDim.x) {
      run_task<kWay, kStates>(problem, Own{}, scratch, step, task);
    }
  }
}

struct Gpu {
  cudaStream_t stream;

  static void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
  }

  void clear(void* first, size_t bytes) const { check(cudaMemsetAsync(first, 0, bytes, stream)); }

  template <Way kWay, int kStates, class Real>
  void launch(Problem<Real> problem) const {
    using Own = Team<kStates>;
    const auto kernel = walk<kWay, kStates, Real>;
    const size_t bytes = Own::kInBlock * problem.n.scratch_cells * sizeof(Real);
    // Thread blocks can wait for each other only if the GPU holds them all at once.
    int device, processors, each;
    check(cudaGetDevice(&device));
    check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device));
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, Own::kBlockThreads, bytes));
    const int64_t tasks = problem.n.tasks, needed = (tasks + Own::kInBlock - 1) / Own::kInBlock;
    const int64_t spread = std::max(needed, std::min<int64_t>(tasks, processors));
    const auto grid = static_cast<unsigned>(std::min<int64_t>(spread, each * processors));
    void* arguments[] = {&problem};
    const auto* entry = reinterpret_cast<const void*>(kernel);  // CUDA 12 takes no other type
    check(cudaLaunchCooperativeKernel(entry, grid, Own::kBlockThreads, arguments, bytes, stream));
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
