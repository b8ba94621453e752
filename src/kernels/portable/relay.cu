// Copies codes, scales and 16-bit values to lines along K on the 16-byte grid. Unlike repack.cu, it transposes.
#include "kernels/convert/entries.hpp"
#include "kernels/convert/tile.cuh"
#include "plumb/tile/pdl.cuh"
#include "plumb/tile/shared_struct.cuh"

namespace plumb::detail::convert {
namespace {

using Shared = SharedStruct<std::byte[StagedTile<std::uint16_t>::kBytes]>;

/// Stores each chunk of this thread's runs that starts inside the operand. Its copy's lines are padded to whole chunks.
template <class T, class Read>
PLUMB_DEVICE void write_runs(const RelayJob& job, const Region& tile, const Read& read) {
  constexpr int kElements = StagedTile<T>::kElements;
  const Grid& grid = job.grid;
  const std::int64_t first = grid.split() ? std::int64_t{tile.column} * kLineLength : tile.k;
  const std::int64_t corner = tile.batch * job.to.batch_stride + tile.row * job.to.row_stride + first;
#pragma unroll 1
  for (Round<T> round(grid, job.source.crosswise()); round.line < grid.lines && grid.row_of(round.line) < tile.rows;
       round.advance(grid)) {
#pragma unroll
    for (int part = 0; part < kRunLength / kElements; ++part) {
      const int k = grid.k_of(round.line) + run_start() + part * kElements;
      const std::int64_t element = corner + grid.row_of(round.line) * job.to.row_stride + k;
      if (k < tile.length)
        store(unsafe_assume<T, Space::global, 16>(job.to.address + element * sizeof(T)), read(round, part, k));
    }
  }
}

template <class T>
PLUMB_DEVICE void copy(const RelayJob& job, const Region& tile, Ptr<std::byte, Space::shared, 16> memory) {
  constexpr int kElements = StagedTile<T>::kElements;
  const StagedTile<T> staged(memory);
  staged.fill(job.source, job.grid, tile);
  staged.wait();
  write_runs<T>(job, tile, [&](const Round<T>& round, int part, int /*k*/) {
    if (!round.crosswise) return staged.chunk(round, part);
    Fragment<T, kElements> chunk = {};
#pragma unroll
    for (int i = 0; i < kElements; ++i) {
      const int bit = i * bits_of<T>;
      chunk.words[bit / 32] += staged.element(round, part * kElements + i) << bit % 32;
    }
    return chunk;
  });
  __syncthreads();
}

/// A row's scales lie in fours, 512 bytes apart. The padding becomes zero.
PLUMB_DEVICE void untile(const RelayJob& job, const Region& tile) {
  write_runs<std::uint8_t>(job, tile, [&](const Round<std::uint8_t>& round, int /*part*/, int k) {
    const auto first = unsafe_assume<std::uint8_t, Space::global>(
        job.tiled.address_of(tile.batch, tile.row + job.grid.row_of(round.line), tile.k + k));
    const int count = tile.length - k;
    Fragment<std::uint8_t, 16> chunk = {};
    if (count >= 16 && first.phase<4>() == 0) {
#pragma unroll
      for (int i = 0; i < 4; ++i) chunk.set_run(i, load<4>(first.align_down<4>() + i * Constant<512>{}));
      return chunk;
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      if (i < count) chunk.set(i, load(first + (i / 4 * 512 + i % 4)));
    }
    return chunk;
  });
}

__global__ void __launch_bounds__(kFewestThreads, 6) relay(const __grid_constant__ RelayParams params) {
  const auto [memory] = Shared::bind();
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  int current = 0;
#pragma unroll 1
  for (std::int64_t index = blockIdx.x; index < params.ends[RelayParams::kMostJobs - 1]; index += gridDim.x) {
    while (index >= params.ends[current]) ++current;
    const RelayJob& job = params.jobs[current].open(waited);
    const Region tile = find_tile(job.grid, static_cast<int>(index - params.ends[current] + job.grid.tiles));
    if (tile.end == 0 || tile.length == 0) continue;
    if (job.tiled.tiled) {
      untile(job, tile);
    } else if (size_of(job.to.type) == 1) {
      copy<std::uint8_t>(job, tile, memory);
    } else {
      copy<std::uint16_t>(job, tile, memory);
    }
  }
}

}  // namespace

Entry<RelayParams> relay_entry() { return {relay, kFewestThreads, Shared::kBytes}; }

}  // namespace plumb::detail::convert
