// Copies one or two operands to 16-byte aligned lines, at memory speed where their lines are contiguous.
#include "kernels/copy/chunk_reader.cuh"
#include "kernels/step.cuh"

namespace plumb::detail {
namespace {

constexpr int kThreads = Repack::kThreads;

template <class T>
__global__ void __launch_bounds__(kThreads, 4) repack(const __grid_constant__ StepParams<Repack> params) {
  constexpr int kBlockChunks = kThreads * Repack::kChunksPerThread;
#pragma unroll 1
  for (const RepackJob& job : await_step(params).jobs) {
    for (int first = blockIdx.x * kBlockChunks + threadIdx.x; first < job.chunks; first += gridDim.x * kBlockChunks) {
      ChunkReader<T> readers[Repack::kChunksPerThread];
#pragma unroll
      for (int i = 0; i < Repack::kChunksPerThread; ++i) {
        // Threads past the end read the last chunk again, which costs less than a branch.
        const auto [any_line, chunk] = job.chunks_per_line.divide(min(first + i * kThreads, job.chunks - 1));
        const auto [batch, line] = job.lines_per_matrix.divide(any_line);
        readers[i] = ChunkReader<T>(job.from, batch, line, std::int64_t{chunk} * ChunkReader<T>::kElements);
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

const StepEntry<Repack> kRepackHalves{repack<Half>, kThreads};
const StepEntry<Repack> kRepackFloats{repack<std::uint32_t>, kThreads};

}  // namespace plumb::detail
