#pragma once

#include <cstdint>

#include "plumb/ptx/thread.cuh"
#include "plumb/tile/access.cuh"
#include "steps/light.hpp"
#include "steps/portable_stage.hpp"

namespace plumb::detail::light {

/// Brings `Depth` strips of K of an operand's tile through registers into as many of the portable kernel's stages. A
/// warp takes every eighth line, and a lane one word of each strip. What lies past the end of K becomes zero.
template <class T, Major Contiguous, int Extent, int Depth>
class Loader {
  static constexpr bool kAlongK = Contiguous == Major::k;
  static constexpr int kInWord = 4 / sizeof(T);
  static constexpr int kPasses = (kAlongK ? Extent : Depth * kStrip<T>) / kWarps;
  static constexpr int kStrips = kAlongK ? Depth : Extent / kStrip<T>;
  static_assert(kAlongK || Extent % kStrip<T> == 0);

 public:
  /// The tile has `extent` rows from `row` on, and its K starts at `first_k`.
  PLUMB_DEVICE Loader(const Lines& lines, int batch, int row, int extent, int first_k)
      : pitch_(lines.pitch), extent_(extent) {
    const int line = (kAlongK ? row : first_k) + warp(), first = (kAlongK ? first_k : row) + along();
    from_ = unsafe_assume<T, Space::global>(lines.address) + (batch * lines.batch_stride + line * pitch_ + first);
  }

  /// Starts the loads of the next step. `k_left` values of K remain.
  PLUMB_DEVICE void request(int k_left) {
    const int lines = ptx::opaque(kAlongK ? extent_ : k_left);
    const int length = min(ptx::opaque(kAlongK ? k_left : extent_), kStrips * kStrip<T>);
    const auto request_from = [&](auto first) PLUMB_INLINE_LAMBDA {
      if (lines >= kWarps * kPasses && length == kStrips * kStrip<T>) return request_words<true>(first, 0, 0);
      request_words<false>(first, lines, length);
    };
    // A warp's lines are all equally aligned. Only the end of a line may cut a word.
    if constexpr (sizeof(T) == 4) {  // NOLINT(bugprone-branch-clone): this branch spares floats the test.
      request_from(from_);
    } else if (const auto words = from_.template aligned<4>(); words && length % 2 == 0) {
      request_from(*words);
    } else {
      request_from(from_);
    }
    from_ = from_ + Depth * kStrip<T> * (kAlongK ? 1 : pitch_);
  }

  /// Ends the loads.
  PLUMB_DEVICE void stage(StageMemory<T> stages, int k_left) const {
    const auto own = stages + stage_byte<T>(Contiguous, warp(), along()) / 4 * Constant<kInWord>{};
    const int lines = ptx::opaque(kAlongK ? extent_ : k_left);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (!is_used(pass, lines)) break;
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        const int line = kWarps * pass;
        const int place =
            kAlongK ? strip * Extent + line : line / kStrip<T> * Extent + strip * kStrip<T> + line % kStrip<T>;
        Fragment<T, kInWord> word{{words_[pass][strip].parts[0]}};
        if constexpr (sizeof(T) == 2) word.words[0] += words_[pass][strip].parts[1] << 16;
        store(own + place * Constant<kStrip<T>>{}, word);
      }
    }
  }

 private:
  /// Halves that were loaded singly are joined only when they are staged, so that nothing waits for them before.
  struct Word {
    std::conditional_t<sizeof(T) == 2, std::uint32_t, float> parts[kInWord];
  };

  /// The time goes to instructions, so a `Whole` step makes no tests.
  template <bool Whole, int AlignBits>
  PLUMB_DEVICE void request_words(BitPtr<T, Space::global, AlignBits> line, int lines, int length) {
    const int own_lines = ptx::opaque(lines - warp()), room = ptx::opaque(length - along());
    const auto stride = pitch_ * Constant<kWarps>{};
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass, line = opaque(line + stride)) {
      if (!Whole && !is_used(pass, lines)) break;
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        const auto from = line + strip * Constant<kStrip<T>>{};
        const auto inside = [&](int i) { return Whole || (kWarps * pass < own_lines && strip * kStrip<T> + i < room); };
        Word& word = words_[pass][strip] = {};
        if constexpr (AlignBits >= 32) {
          if (inside(0)) word.parts[0] = load<kInWord>(from).words[0];
        } else {
          if (inside(0)) word.parts[0] = load<1>(from).words[0];
          if (inside(1)) word.parts[1] = load<1>(from + 1).words[0];
        }
      }
    }
  }

  /// The tensor cores take 16 lines at a time.
  PLUMB_DEVICE static bool is_used(int pass, int lines) { return pass % 2 == 1 || pass == 0 || kWarps * pass < lines; }
  PLUMB_DEVICE static int warp() { return static_cast<int>(ptx::opaque(threadIdx.x) / 32); }
  PLUMB_DEVICE static int along() { return static_cast<int>(ptx::opaque(threadIdx.x) % 32 * kInWord); }

  Ptr<T, Space::global> from_;
  std::int64_t pitch_;
  int extent_;
  Word words_[kPasses][kStrips] = {};
};

}  // namespace plumb::detail::light
