// Copies one or two operands to the 16-byte grid, at memory speed where their lines are contiguous.
#include "kernels/instance.hpp"
#include "kernels/portable/chunk_reader.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {
namespace {

constexpr int kThreads = 256;

template <class T>
__global__ void __launch_bounds__(kThreads, 4) repack(const __grid_constant__ RepackParams params) {
  constexpr int kBlockChunks = kThreads * kRepackChunksPerThread;
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();

#pragma unroll 1
  for (const Pending<RepackJob>& pending : params.jobs) {
    const RepackJob& job = pending.open(waited);
    for (int first = blockIdx.x * kBlockChunks + threadIdx.x; first < job.chunks; first += gridDim.x * kBlockChunks) {
      ChunkReader<T> readers[kRepackChunksPerThread];
#pragma unroll
      for (int i = 0; i < kRepackChunksPerThread; ++i) {
        // Threads past the end read the last chunk again, which costs less than a branch.
        const auto [any_line, chunk] = job.chunks_per_line.divide(min(first + i * kThreads, job.chunks - 1));
        const auto [batch, line] = job.lines_per_matrix.divide(any_line);
        readers[i] = ChunkReader<T>(job.from, batch, line, std::int64_t{chunk} * ChunkReader<T>::kElements);
      }
#pragma unroll
      for (int i = 0; i < kRepackChunksPerThread; ++i) {
        if (first + i * kThreads >= job.chunks) break;
        store((job.to + widen(first + i * kThreads) * Constant<16>{}).template as<T>(), readers[i].get(job.from));
      }
    }
  }
}

}  // namespace

Entry<RepackParams> repack_entry(int element_bytes) {
  return {element_bytes == 2 ? repack<std::uint16_t> : repack<std::uint32_t>, kThreads};
}

}  // namespace plumb::detail
