// What must happen to the operands of a quantised product before a kernel can read them, and which kernel that is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "plan/conversion.hpp"
#include "plan/groups.hpp"
#include "plan/profile.hpp"

namespace plumb::detail {

/// Beside more rows than this, an FP4 operand of a dense product is decoded once, not by every tile.
inline constexpr std::int64_t kMostRowsForFp4Kernel = 2048;

/// A copy of [batch, rows, length] elements to lines along K that start on the 16-byte grid.
struct Repack {
  std::int64_t batch = 1, rows = 0, length = 0;
  Operand from, to;    ///< Of 1 or 2 bytes an element, which is never E2M1.
  Offsets offsets;     ///< If K is split, each group moves to its first block.
  bool tiled = false;  ///< `from` is scales in the 128x4 layout.
};

/// An operand has at most one pass over its values or codes. Under a K split, `quantize` spreads the groups too.
struct Passes {
  std::optional<Repack> repack, repack_scales;
  std::optional<Conversion> quantize, dequantize;
  std::uintptr_t maxima = 0;  ///< The workspace of `quantize`.

  [[nodiscard]] bool any() const { return repack || repack_scales || quantize || dequantize; }
};

/// Asks for `count` FP32 values at `to`: alpha times each matrix's global scales.
struct Alphas {
  Scalar alpha;
  Operand globals[2];
  std::uintptr_t to = 0;
  std::int64_t count = 0;
};

enum class Multiplier : std::uint8_t {
  planned,       // gpu::run() chooses the kernel.
  portable_fp8,  // These two are for dense products only.
  fp4_pair,
};

struct Staging {
  /// Its operands point into the workspace where they have a pass. Of a dense product, only `whole` counts.
  GroupedProblem ready;
  Multiplier multiplier = Multiplier::planned;
  Passes passes[2];  ///< A's and B's.
  Alphas alphas;
  std::size_t bytes = 0;  ///< The front of the workspace. The rest is the multiplication's.

  [[nodiscard]] bool launches() const { return passes[0].any() || passes[1].any() || alphas.count > 0; }

  /// A dense product whose matrices differ in alpha runs one matrix at a time.
  [[nodiscard]] std::int64_t products() const { return alphas.count > 1 ? alphas.count : 1; }
  [[nodiscard]] Problem product(std::int64_t index) const;
};

/// Any address that is not null, for a plan that will not be run.
inline constexpr std::uintptr_t kSomeWorkspace = 1024;

/// The fastest staging that fits the workspace, or else the smallest.
Staging plan_staging(const Problem& problem, const Gpu& gpu, std::uintptr_t workspace = kSomeWorkspace,
                     std::size_t workspace_limit = SIZE_MAX);

Staging plan_staging(const GroupedProblem& problem, const Gpu& gpu, std::uintptr_t workspace = kSomeWorkspace);

/// Such as "quantise A + repack B + ", or nothing.
std::string pass_names(const Staging& staging);

}  // namespace plumb::detail
