// Fills the stages with one operand's tiles: by cp.async where its lines are 16-byte aligned, or are whole words of
// 16-bit values, else through registers.
#pragma once

#include <cstdint>

#include "kernels/copy/chunk_reader.cuh"
#include "kernels/gemm/sm80/for_this_tile.cuh"
#include "plumb/gemm/work.hpp"
#include "plumb/ptx/thread.cuh"
#include "steps/portable_stage.hpp"

namespace plumb::detail {

/// What a loader spends registers on. The grouped kernels have none left for copying words.
enum class Extra : std::uint8_t { none, bands, words };

template <class T, int Extent, Extra With = Extra::none>
class StageLoader {
 public:
  static constexpr int kPasses = Extent / kLinesPerPass;

  PLUMB_DEVICE StageLoader(const PortableInput& input, Origin origin, int first_step) : input_(input) {
    const unsigned first = origin.first.value();
    const std::int64_t line = my_line() + std::int64_t{along_k() ? first : 0};
    const std::int64_t chunk = thread() % 8 + (along_k() ? 0 : first / kChunk<T>);
    from_ = input.chunks.at(origin.batch, line, chunk * Constant<16>{}) + first_step * input.step_bytes;
  }

  /// Whether the tile, apart from the end of K, can be copied with no test.
  [[nodiscard]] PLUMB_DEVICE bool whole(int extent) const { return input_.aligned && extent == Extent; }

  /// Starts one pass of a step that lies wholly inside an aligned operand.
  PLUMB_DEVICE void start_pass_if(bool enabled, StageMemory<T> tile, int pass) const {
    load_async_if(enabled, place(tile, pass), source(pass));
  }

  /// Any other step, which has `k_left` values of K. What lies outside the operand becomes zero.
  PLUMB_DEVICE void load_with_care(StageMemory<T> tile, Origin origin, int step, int k_left) const {
    // compute-sanitizer takes a partly filled cp.async for a whole one, so lines that end inside a chunk are gathered.
    const std::int64_t along =
        along_k() ? k_left : min(input_.lines.length - origin.first.value(), std::int64_t{Extent});
    if (!input_.aligned || along % kChunk<T> != 0) return gather(tile, origin, step);
    const int k = along_k() ? my_along() : my_line();
    const bool within_k[] = {k < k_left, k + (along_k() ? 0 : input_.odd.lines) < k_left};
    const std::int64_t extent = along_k() ? input_.lines.count : input_.lines.length;
    const int room = static_cast<int>(extent) - origin.first.value() - (along_k() ? my_line() : my_along());
    const int even_rows = With == Extra::bands && along_k() ? input_.even.lines : 2 * kLinesPerPass;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const bool inside = within_k[pass % 2] && pass % 2 * input_.odd_rows + pass / 2 * even_rows < ptx::opaque(room);
      load_async<kChunk<T>>(place(tile, pass), source(pass), inside ? kChunk<T> : 0);
    }
  }

  PLUMB_DEVICE void next_step() { from_ = from_ + input_.step_bytes; }

 private:
  PLUMB_DEVICE void gather(StageMemory<T> tile, Origin origin, int step) const {
    // Opaque, or the tests for the operand's edges are made outside this branch, in every step of every input.
    const std::int64_t k = std::int64_t{ptx::opaque(step)} * kStrip<T>;
    if constexpr (With == Extra::words && sizeof(T) == 2) {
      const auto words = aligned_lines<T, 4>(input_.lines);
      if (words && input_.lines.length % 2 == 0) return copy_words(*words, tile, origin, k);
    }
    std::int64_t line = my_line() + (along_k() ? origin.first.value() : k);
    std::int64_t along = my_along() + (along_k() ? k : origin.first.value());
#pragma unroll 1
    for (int pass = 0; pass < kPasses; pass += 2) {
      const ChunkReader<T> even(input_.lines, origin.batch, line, along);
      const ChunkReader<T> odd(input_.lines, origin.batch, line + input_.odd.lines, along + input_.odd.along);
      store(place(tile, pass), even.get(input_.lines));
      store(place(tile, pass + 1), odd.get(input_.lines));
      line += input_.even.lines;
      along += input_.even.along;
    }
  }

  /// A warp has the same four lines of each pass as above, but copies one at a time.
  PLUMB_DEVICE void copy_words(const AlignedRows<T, 4>& words, StageMemory<T> tile, Origin origin,
                               std::int64_t k) const {
    const Lines& lines = input_.lines;
    const int first_line = my_line() & ~3, own = static_cast<int>(thread() % 32 * 2);
#pragma unroll 1
    for (int pass = 0; pass < kPasses; ++pass) {
      const auto moved = [&](int odd, int even) { return pass % 2 * odd + pass / 2 * even; };
      const std::int64_t line =
          first_line + moved(input_.odd.lines, input_.even.lines) + (along_k() ? origin.first.value() : k);
      const std::int64_t along =
          own + moved(input_.odd.along, input_.even.along) + (along_k() ? k : origin.first.value());
      const std::int64_t inside = along < lines.length ? lines.count - line : 0;
      const auto to = tile + pass * Constant<kLinesPerPass * kStrip<T>>{};
      auto from = words.at(origin.batch, line, (along >> 1) * Constant<2>{});
#pragma unroll
      for (int i = 0; i < 4; ++i, from = from + words.row_stride)
        load_async<2>(to + stage_byte<T>(lines.major, first_line + i, own) / 4 * Constant<2>{}, from,
                      i < inside ? 2 : 0);
    }
  }

  [[nodiscard]] PLUMB_DEVICE Ptr<T, Space::global, 16> source(int pass) const {
    return (from_ + (pass % 2 * input_.odd_bytes + pass / 2 * input_.even_bytes)).template as<T>();
  }

  [[nodiscard]] PLUMB_DEVICE bool along_k() const { return input_.lines.major == Major::k; }
  PLUMB_DEVICE static unsigned thread() { return for_this_tile(threadIdx.x); }
  PLUMB_DEVICE static int my_line() { return static_cast<int>(thread() / 8); }
  PLUMB_DEVICE static int my_along() { return static_cast<int>(thread() % 8 * kChunk<T>); }

  [[nodiscard]] PLUMB_DEVICE Ptr<T, Space::shared, 16> place(StageMemory<T> tile, int pass) const {
    const unsigned chunk = stage_byte<T>(input_.lines.major, my_line(), my_along()) / 16;
    return tile + chunk * Constant<kChunk<T>>{} + pass * Constant<kLinesPerPass * kStrip<T>>{};
  }

  const PortableInput& input_;
  Ptr<std::byte, Space::global, 16> from_;
};

}  // namespace plumb::detail
