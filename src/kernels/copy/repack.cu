// Copies one or two operands to 16-byte aligned lines, at memory speed where their lines are contiguous.
#include "kernels/copy/chunk_reader.cuh"
#include "kernels/entries.hpp"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {
namespace {

constexpr int kThreads = Repack::kThreads;

template <class T>
__global__ void __launch_bounds__(kThreads, 4) repack(const __grid_constant__ RepackParams params) {
  constexpr int kBlockChunks = kThreads * Repack::kChunksPerThread;
  const auto first_of = [](int job) {
    return static_cast<int>((job == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x) * kBlockChunks + threadIdx.x);
  };
#pragma unroll 1
  for (int job = 0; job < 2; ++job) {
#pragma unroll
    for (int i = 0; i < Repack::kChunksPerThread; ++i) {
      if (const int chunk = first_of(job) + i * kThreads; chunk < params.prefetched_chunks[job])
        prefetch(params.jobs[job].early().get<&RepackJob::start_of>(chunk));
    }
  }
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
#pragma unroll 1
  for (int index = 0; index < 2; ++index) {
    const RepackJob& job = params.jobs[index].open(waited);
    for (int first = first_of(index); first < job.chunks; first += gridDim.x * kBlockChunks) {
      ChunkReader<T> readers[Repack::kChunksPerThread];
#pragma unroll
      for (int i = 0; i < Repack::kChunksPerThread; ++i) {
        // Threads past the end read the last chunk again, which costs less than a branch.
        const auto [batch, line, along] = job.source_of(min(first + i * kThreads, job.chunks - 1));
        readers[i] = ChunkReader<T>(job.from, batch, line, along);
      }
#pragma unroll
      for (int i = 0; i < Repack::kChunksPerThread; ++i) {
        if (first + i * kThreads >= job.chunks) break;
        store((job.to + widen(first + i * kThreads) * Constant<16>{}).template as<T>(), readers[i].get(job.from));
      }
    }
  }
}

}  // namespace

const Entry<RepackParams> kRepackHalves{repack<Half>, kThreads};
const Entry<RepackParams> kRepackFloats{repack<std::uint32_t>, kThreads};

}  // namespace plumb::detail
