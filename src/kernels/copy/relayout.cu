// Copies codes, scales and 16-bit values to 16-byte aligned lines along K. Unlike repack.cu, it transposes.
#include "kernels/convert/tile.cuh"
#include "kernels/step.cuh"
#include "plumb/ptx/convert.cuh"
#include "plumb/tile/shared_struct.cuh"

namespace plumb::detail::convert {
namespace {

using Shared = SharedStruct<std::byte[StagedTile<std::uint16_t>::kBytes]>;

template <class T, int Count>
PLUMB_DEVICE Fragment<T, Count> piece_of([[maybe_unused]] Piece piece, Fragment<T, Count> chunk) {
  if constexpr (sizeof(T) == 2) {
    if (piece == Piece::all) return chunk;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const float value = ptx::unpack_f16(chunk.get(i));
      const float high = __uint_as_float(__float_as_uint(value) & 0xFFFF0000);
      const float low = isfinite(value) ? value - high : 0;
      chunk.set(i, __float_as_uint(piece == Piece::high ? high : low) >> 16);
    }
  }
  return chunk;
}

/// Stores each chunk of this thread's runs that starts inside the operand. Its copy's lines are padded to whole chunks.
template <class T, class Read>
PLUMB_DEVICE void write_runs(const RelayoutJob& job, const Region& tile, const Read& read) {
  constexpr int kElements = StagedTile<T>::kElements;
  const Grid& grid = job.grid;
  const auto corner =
      job.to.at(tile.batch, tile.row).as<T>() + widen(tile.column << grid.fold) * Constant<kLineLength>{};
#pragma unroll 1
  for (Round<T> round(grid, job.source.crosswise()); round.line < grid.lines && grid.row_of(round.line) < tile.rows;
       round.advance(grid)) {
#pragma unroll
    for (int part = 0; part < kRunLength / kElements; ++part) {
      const auto k = grid.in_row(round.line) * Constant<kLineLength>{} +
                     thread_index() % kRunsPerLine * Constant<kRunLength>{} + part * Constant<kElements>{};
      const auto row = corner.template as<std::byte>() + grid.row_of(round.line) * job.to.row_stride;
      if (k.value() < tile.length) store(row.template as<T>() + k, piece_of(job.piece, read(round, part, k.value())));
    }
  }
}

template <class T>
PLUMB_DEVICE void copy(const RelayoutJob& job, const Region& tile, Ptr<std::byte, Space::shared, 16> memory) {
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
PLUMB_DEVICE void untile(const RelayoutJob& job, const Region& tile) {
  write_runs<std::uint8_t>(job, tile, [&](const Round<std::uint8_t>& round, int /*part*/, int k) {
    const auto first = unsafe_assume<std::uint8_t, Space::global>(
        job.tiled.address_of(tile.batch, tile.row + job.grid.row_of(round.line), tile.k + k));
    const int count = tile.length - k;
    Fragment<std::uint8_t, 16> chunk = {};
    if (const auto words = first.aligned<4>(); words && count >= 16) {
#pragma unroll
      for (int i = 0; i < 4; ++i) chunk.set_run(i, load<4>(*words + i * Constant<512>{}));
      return chunk;
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      if (i < count) chunk.set(i, load(first + (i / 4 * 512 + i % 4)));
    }
    return chunk;
  });
}

__global__ void __launch_bounds__(kFewestThreads, 6) relayout(const __grid_constant__ StepParams<Relayout> params) {
  const auto [memory] = Shared::bind();
  const Relayout& step = await_step(params);
  int current = 0;
#pragma unroll 1
  for (std::int64_t index = blockIdx.x;; index += gridDim.x) {
    for (; current < step.count && index >= step.jobs[current].grid.tiles; ++current)
      index -= step.jobs[current].grid.tiles;
    if (current == step.count) return;
    const RelayoutJob& job = step.jobs[current];
    const Region tile = find_tile(job.grid, static_cast<int>(index));
    if (tile.end == 0 || tile.length == 0) continue;
    if (job.tiled.tiled) {
      untile(job, tile);
    } else if (job.source.lines.element_bytes == 1) {
      copy<std::uint8_t>(job, tile, memory);
    } else {
      copy<std::uint16_t>(job, tile, memory);
    }
  }
}

}  // namespace

const StepEntry<Relayout> kRelayout{relayout, kFewestThreads, Shared::kBytes};

}  // namespace plumb::detail::convert
