// Every GEMM kernel that the library ships. Element type, layouts, cluster shape and the whole epilogue are run-time
// choices, so a kernel is little more than a main loop and a tile shape.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "plumb/core/format.hpp"

namespace plumb::detail {

enum class Arch : std::uint8_t {
  host,
  sm80,  // And any later GPU that has no kernels of its own.
  sm90,
  sm120,  // Or a Hopper GPU that emulates it.
  sm100,  // Also sm_103 and sm_110, and only where its user has asked for it.
};

inline constexpr Set kHopper = set_of(Arch::sm90);
inline constexpr Set kSm120 = set_of(Arch::sm120);
inline constexpr Set kSm100 = set_of(Arch::sm100);
inline constexpr Set kEveryGpu = set_of(Arch::sm80) | kHopper | kSm120 | kSm100;

/// The shared memory that every supported GPU gives a block.
inline constexpr int kLeastSharedBytes = 101376;

/// The formats that the GPU's kernels know, for products and conversions alike.
inline constexpr Set kGpuFormats =
    set_of(Format::none, Format::fp8_tensor, Format::fp8_row, Format::fp8_1x128, Format::fp8_128x128, Format::nvfp4,
           Format::mxfp4, Format::mxfp8, Format::int4);

/// A kernel's A and B.
enum class Reads : std::uint8_t {
  halves,
  floats,
  floats_as_tf32,
  fp8_by_fp8,
  fp4_by_halves,
  fp4_by_fp4,
  mxfp8,
  int4_by_halves,
  mxfp4_by_fp8,
  int4_by_fp8,
};

enum class Loop : std::uint8_t {
  wgmma,
  wgmma_shifted_k,   // A K-major A at any alignment.
  wgmma_shifted_mn,  // An M-major one.
  wgmma_fp8,
  wgmma_fp4,
  mma,
  mma_tf32,
  ffma,
  mma_fp8,
  fp4_stream,
  wgmma_fp4_words,  // Its scales may have any alignment.
  wgmma_int4,
  int4_stream,
  wgmma_tf32,
  wgmma_pieces,  // FP32 as three BF16 pieces.
  direct,
  direct_fp32,
  tcgen05,
  tcgen05_fp8,
  tcgen05_fp4,
  tcgen05_mxfp8,
  sm120,
  sm120_fp8,
  sm120_fp4,
  sm120_mxfp8,
  half_stream,
  fp8_stream,  // It quantises its 16-bit rows itself.
  wgmma_mxfp4_fp8,
  wgmma_int4_fp8,
  shallow,
  shallow_fp32,
  light,
  light_tf32,
  light_fp32,
  fp4_dense_stream,
  int4_dense_stream,
  sm120_mxfp4_fp8,
  warp_tiles,
};

struct LoopRow {
  const char* name;
  Set archs;
  Reads reads;
  bool wgmma;  ///< It is an instance of hopper_gemm, whose operands TMA must be able to read.
  bool tuned;  ///< The cost model chooses among its dense kernels. Otherwise it has one, for what no other can read.
};

inline constexpr auto kLoops = std::to_array<LoopRow>({
    {"hopper", kHopper, Reads::halves, true, true},
    {"hopper-shifted-k", kHopper, Reads::halves, true, true},
    {"hopper-shifted-mn", kHopper, Reads::halves, true, true},
    {"hopper-fp8", kHopper, Reads::fp8_by_fp8, true, true},
    {"hopper-fp4", kHopper, Reads::fp4_by_halves, true, true},
    {"portable", kEveryGpu, Reads::halves, false, true},
    {"portable-tf32", kEveryGpu, Reads::floats_as_tf32, false, true},
    {"portable-fp32", kEveryGpu, Reads::floats, false, true},
    {"portable-fp8", kEveryGpu, Reads::fp8_by_fp8, false, false},
    {"stream-fp4", kEveryGpu, Reads::fp4_by_halves, false, false},
    {"hopper-fp4-words", kHopper, Reads::fp4_by_halves, true, true},
    {"hopper-int4", kHopper, Reads::int4_by_halves, true, true},
    {"stream-int4", kEveryGpu, Reads::int4_by_halves, false, false},
    {"hopper-tf32", kHopper, Reads::floats_as_tf32, true, true},
    {"hopper-fp32", kHopper, Reads::floats, true, true},
    {"direct", kEveryGpu, Reads::halves, false, true},
    {"direct-fp32", kEveryGpu, Reads::floats, false, true},
    {"tcgen05", kSm100, Reads::halves, false, true},
    {"tcgen05-fp8", kSm100, Reads::fp8_by_fp8, false, true},
    {"tcgen05-fp4", kSm100, Reads::fp4_by_fp4, false, true},
    {"tcgen05-mxfp8", kSm100, Reads::mxfp8, false, true},
    {"sm120", kSm120, Reads::halves, false, true},
    {"sm120-fp8", kSm120, Reads::fp8_by_fp8, false, true},
    {"sm120-fp4", kSm120, Reads::fp4_by_fp4, false, true},
    {"sm120-mxfp8", kSm120, Reads::mxfp8, false, true},
    {"stream", kEveryGpu, Reads::halves, false, false},
    {"stream-fp8", kEveryGpu, Reads::fp8_by_fp8, false, false},
    {"hopper-mxfp4-fp8", kHopper, Reads::mxfp4_by_fp8, true, true},
    {"hopper-int4-fp8", kHopper, Reads::int4_by_fp8, true, true},
    {"shallow", kEveryGpu, Reads::halves, false, true},
    {"shallow-fp32", kEveryGpu, Reads::floats, false, true},
    {"light", kHopper, Reads::halves, false, false},
    {"light-tf32", kHopper, Reads::floats_as_tf32, false, false},
    {"light-fp32", kHopper, Reads::floats, false, false},
    {"stream-dense-fp4", kHopper, Reads::fp4_by_halves, false, false},
    {"stream-dense-int4", kHopper, Reads::int4_by_halves, false, false},
    {"sm120-mxfp4-fp8", kSm120, Reads::mxfp4_by_fp8, false, true},
    {"warp", kEveryGpu, Reads::halves, false, true},
});

/// Over a shorter K, FFMA is more accurate than the one cut sum of Loop::wgmma_pieces.
inline constexpr int kLeastKForPieces = 24;

/// The kinds of product that a kernel runs.
inline constexpr Set kDense = 1;
inline constexpr Set kGroups = 2;
inline constexpr Set kGated = 4;  ///< Groups with a gate. Its tests cost the widest kernels time, so they have twins.
inline constexpr Set kGathering = 8;               ///< Those, with the rows of A picked by an index.
inline constexpr Set kGateGradient = 16;           ///< Groups whose results go back through a gate.
inline constexpr Set kGatheringGateGradient = 32;  ///< Those, with the rows of A picked by an index.
inline constexpr Set kGatheringK = 64;             ///< A split of K, with the rows of B picked by an index.
inline constexpr Set kGatheringKByColumns = 128;   ///< The same, for a column-major D.
inline constexpr Set kByOffsets = 1 << 15;         ///< Groups without a set-up kernel.

/// The file under src/kernels/gemm that compiles a kernel.
enum class Unit : std::uint8_t {
  plain_wide,
  plain_narrow,
  plain_short,
  shifted_k,
  shifted_mn,
  fp8_wide,
  fp8_narrow,
  fp4_wide,
  fp4_narrow,
  grouped,
  grouped_gated,
  grouped_gathering,
  grouped_fp8,
  grouped_fp4,
  sm80_half,
  sm80_tf32,
  sm80_fp32,
  sm80_grouped,
  sm80_fp8,
  stream,
  fp4_words,
  grouped_fp4_words,
  int4,
  grouped_int4,
  tf32,
  fp32_pieces,
  direct,
  sm100_plain,
  sm100_fp8,
  sm100_block_scaled,
  sm120,
  w4a8,
  grouped_w4a8,
  shallow,
  grouped_gate_gradient,
  grouped_gathering_k,
  plain_half_sm,
  light,
  grouped_narrow,
  grouped_half_sm,
  dense_stream,
  warp_tiles,
};

/// The INT4 scales of one row that a step of Hopper's loop can hold.
inline constexpr int kMostGroupsInStep = 4;

/// Beside FP8, 4-bit weights' scales come for this much of K at a time.
inline constexpr int kW4a8SpanK = 512;

/// Wider tiles hide the decoding of 4-bit weights behind their wgmmas, and so gain nothing from a Permute step.
inline constexpr int kWidestPermutedTile = 128;

/// What decides which of Hopper's kernels read a 4-bit operand's scales.
struct WeightScales {
  std::uint8_t group_shift = 0;  ///< As in Scaling.
  bool aligned = false;          ///< TMA can read them.

  bool operator==(const WeightScales&) const = default;
};

struct KernelRow {
  Loop loop;
  int tile_m, tile_n, tile_k, stages;
  Set runs;
  Unit unit;

  bool operator==(const KernelRow&) const = default;

  [[nodiscard]] constexpr const LoopRow& loop_row() const { return kLoops[static_cast<int>(loop)]; }
  [[nodiscard]] constexpr bool wgmma() const { return loop_row().wgmma; }
  /// It is an instance of sm100_gemm. Two blocks, one below the other, multiply together, and each loads half of B.
  [[nodiscard]] constexpr bool paired() const { return loop_row().archs == kSm100; }
  [[nodiscard]] constexpr bool needs_tma() const { return wgmma() || paired(); }
  /// It is an instance of sm120_gemm, whose maps the host makes of whole, aligned operands.
  [[nodiscard]] constexpr bool sm120() const { return loop_row().archs == kSm120; }
  /// An N-major B needs a tile that is a multiple of this wide.
  [[nodiscard]] constexpr int strip_cols() const { return paired() ? 128 : 64; }
  [[nodiscard]] constexpr bool shifted() const {
    return loop == Loop::wgmma_shifted_k || loop == Loop::wgmma_shifted_mn;
  }
  [[nodiscard]] constexpr bool wgmma_floats() const { return loop == Loop::wgmma_tf32 || loop == Loop::wgmma_pieces; }
  [[nodiscard]] constexpr bool direct() const { return loop == Loop::direct || loop == Loop::direct_fp32; }
  [[nodiscard]] constexpr bool shallow() const { return unit == Unit::shallow; }
  [[nodiscard]] constexpr bool by_warps() const { return unit == Unit::warp_tiles; }
  [[nodiscard]] constexpr bool light() const { return unit == Unit::light; }
  [[nodiscard]] constexpr bool scaled() const {
    return (needs_tma() || sm120()) && loop_row().reads != Reads::halves && !wgmma_floats();
  }
  [[nodiscard]] constexpr bool block_scaled() const {
    return loop_row().reads == Reads::fp4_by_fp4 || loop_row().reads == Reads::mxfp8;
  }
  /// It is Hopper's, its A has 4 bits, and its B is FP8.
  [[nodiscard]] constexpr bool w4a8() const { return loop == Loop::wgmma_mxfp4_fp8 || loop == Loop::wgmma_int4_fp8; }
  /// A warp brings its A's scales, as the aligned words round them.
  [[nodiscard]] constexpr bool by_words() const {
    return loop == Loop::wgmma_fp4_words || loop == Loop::wgmma_int4 || w4a8();
  }
  /// Its A has 4 bits, and is decoded in registers on its way into wgmma.
  [[nodiscard]] constexpr bool decodes() const { return loop == Loop::wgmma_fp4 || by_words(); }
  /// It can take its B from a Permute step.
  [[nodiscard]] constexpr bool reads_permuted() const { return decodes() && !w4a8() && tile_n <= kWidestPermutedTile; }
  [[nodiscard]] constexpr bool needs_permuted() const {
    return reads_permuted() && runs != kDense && (tile_n == kWidestPermutedTile || blocks_per_sm() > 1);
  }
  /// See HopperConfig. It spares a wide tile's weights a second decoding, or a trip through global memory.
  [[nodiscard]] constexpr bool sums_in_stages() const {
    return runs == kDense && !w4a8() && decodes() && tile_n >= 128;
  }
  /// Two blocks on a multiprocessor hide each other's waits and epilogues.
  [[nodiscard]] constexpr int blocks_per_sm() const {
    return unit == Unit::plain_half_sm || unit == Unit::grouped_half_sm ? 2 : 1;
  }
  [[nodiscard]] constexpr bool streams() const { return unit == Unit::stream || unit == Unit::dense_stream; }
  [[nodiscard]] constexpr bool suits(WeightScales scales) const {
    if (loop == Loop::wgmma_int4) return tile_k >> scales.group_shift <= kMostGroupsInStep;
    return !decodes() || w4a8() || by_words() != scales.aligned;
  }
  [[nodiscard]] constexpr bool may_gate() const { return (runs & (kGated | kGathering)) != 0; }
  [[nodiscard]] constexpr bool differentiates() const { return (runs & (kGateGradient | kGatheringGateGradient)) != 0; }
  [[nodiscard]] constexpr bool gathers_rows() const { return (runs & (kGathering | kGatheringGateGradient)) != 0; }
  [[nodiscard]] constexpr bool gathers_k() const { return (runs & (kGatheringK | kGatheringKByColumns)) != 0; }

  [[nodiscard]] constexpr bool serves(Arch arch, Reads reads, Set kind) const {
    return (runs & kind) != 0 && loop_row().reads == reads && is_in(arch, loop_row().archs);
  }

  /// For each consumer warp of hopper_gemm. Scaled kernels have no registers to spare for finished results, so their
  /// scratch holds them all, with room for the lanes that read past a row.
  [[nodiscard]] constexpr int scratch_bytes() const {
    if (wgmma_floats()) return 2560;
    if (unit == Unit::grouped_narrow) return 32 * (tile_n + 4);  // The whole tile waits there.
    if (decodes() && tile_n >= 128) return 32 * (tile_n + 8);    // They write columns, and no lane reads past those.
    return scaled() ? std::max(2560, 32 * (static_cast<int>(std::bit_ceil<unsigned>(tile_n)) + 8)) : 4224;
  }
};

/// Where estimates tie, the earlier row wins. Groups take the first row that suits them.
inline constexpr auto kKernels = std::to_array<KernelRow>({
    {Loop::wgmma, 128, 256, 64, 4, kDense, Unit::plain_wide},
    {Loop::wgmma, 128, 224, 64, 4, kDense, Unit::plain_wide},
    {Loop::wgmma, 128, 208, 64, 4, kDense, Unit::plain_wide},
    {Loop::wgmma, 128, 192, 64, 4, kDense, Unit::plain_wide},
    {Loop::wgmma, 128, 176, 64, 5, kDense, Unit::plain_wide},
    {Loop::wgmma, 128, 160, 64, 5, kDense, Unit::plain_narrow},
    {Loop::wgmma, 128, 144, 64, 5, kDense, Unit::plain_narrow},
    {Loop::wgmma, 128, 128, 64, 6, kDense, Unit::plain_narrow},
    {Loop::wgmma, 128, 112, 64, 6, kDense, Unit::plain_narrow},
    {Loop::wgmma, 128, 96, 64, 6, kDense, Unit::plain_narrow},
    {Loop::wgmma, 128, 80, 64, 7, kDense, Unit::plain_narrow},
    {Loop::wgmma, 128, 64, 64, 8, kDense, Unit::plain_narrow},
    {Loop::wgmma, 128, 48, 64, 8, kDense, Unit::plain_narrow},
    {Loop::wgmma, 128, 32, 64, 9, kDense, Unit::plain_narrow},
    {Loop::wgmma, 64, 256, 64, 5, kDense, Unit::plain_short},
    {Loop::wgmma, 64, 128, 64, 8, kDense, Unit::plain_short},
    {Loop::wgmma, 64, 96, 64, 10, kDense, Unit::plain_short},
    {Loop::wgmma, 64, 64, 64, 13, kDense, Unit::plain_short},
    {Loop::wgmma, 64, 32, 64, 16, kDense, Unit::plain_short},
    {Loop::wgmma, 64, 16, 64, 16, kDense, Unit::plain_short},
    {Loop::wgmma_shifted_k, 128, 256, 64, 3, kDense, Unit::shifted_k},
    {Loop::wgmma_shifted_k, 128, 192, 64, 4, kDense, Unit::shifted_k},
    {Loop::wgmma_shifted_k, 128, 128, 64, 5, kDense, Unit::shifted_k},
    {Loop::wgmma_shifted_k, 128, 64, 64, 7, kDense, Unit::shifted_k},
    {Loop::wgmma_shifted_k, 64, 16, 64, 16, kDense, Unit::shifted_k},
    {Loop::wgmma_shifted_mn, 128, 256, 64, 3, kDense, Unit::shifted_mn},
    {Loop::wgmma_shifted_mn, 128, 192, 64, 4, kDense, Unit::shifted_mn},
    {Loop::wgmma_shifted_mn, 128, 128, 64, 5, kDense, Unit::shifted_mn},
    {Loop::wgmma_shifted_mn, 128, 64, 64, 7, kDense, Unit::shifted_mn},
    {Loop::wgmma_shifted_mn, 128, 16, 64, 9, kDense, Unit::shifted_mn},
    {Loop::wgmma_fp8, 128, 256, 128, 3, kDense, Unit::fp8_wide},
    {Loop::wgmma_fp8, 128, 128, 128, 5, kDense, Unit::fp8_wide},
    {Loop::wgmma_fp8, 128, 64, 128, 8, kDense, Unit::fp8_narrow},
    {Loop::wgmma_fp8, 128, 32, 128, 9, kDense, Unit::fp8_narrow},
    {Loop::wgmma_fp8, 64, 128, 128, 8, kDense, Unit::fp8_narrow},
    {Loop::wgmma_fp8, 64, 64, 128, 12, kDense, Unit::fp8_narrow},
    {Loop::wgmma_fp8, 64, 32, 128, 16, kDense, Unit::fp8_narrow},
    {Loop::wgmma_fp8, 64, 16, 128, 16, kDense, Unit::fp8_narrow},
    {Loop::wgmma_fp4, 128, 256, 64, 4, kDense, Unit::fp4_wide},
    {Loop::wgmma_fp4, 128, 128, 128, 4, kDense, Unit::fp4_wide},
    {Loop::wgmma_fp4, 128, 96, 128, 5, kDense, Unit::fp4_wide},
    {Loop::wgmma_fp4, 128, 64, 256, 4, kDense, Unit::fp4_narrow},
    {Loop::wgmma_fp4, 128, 32, 256, 6, kDense, Unit::fp4_narrow},
    {Loop::wgmma, 128, 256, 64, 4, kGroups, Unit::grouped},
    {Loop::wgmma, 128, 256, 64, 4, kGated, Unit::grouped_gated},
    {Loop::wgmma, 128, 256, 64, 4, kGathering, Unit::grouped_gathering},
    {Loop::wgmma_fp8, 128, 64, 128, 7, kGroups | kGated, Unit::grouped_fp8},
    {Loop::wgmma_fp8, 128, 256, 128, 3, kGroups, Unit::grouped_fp8},
    {Loop::wgmma_fp8, 128, 256, 128, 3, kGated, Unit::grouped_gated},
    {Loop::wgmma_fp4, 128, 64, 256, 4, kGroups | kGated, Unit::grouped_fp4},
    {Loop::wgmma_fp4, 128, 256, 64, 4, kGroups | kGated, Unit::grouped_fp4},
    {Loop::wgmma_fp4, 128, 128, 128, 4, kGroups | kGated, Unit::grouped_fp4},
    {Loop::mma, 128, 256, 64, 3, kDense, Unit::sm80_half},
    {Loop::mma, 128, 128, 64, 3, kDense, Unit::sm80_half},
    {Loop::mma, 64, 64, 64, 4, kDense, Unit::sm80_half},
    {Loop::mma_tf32, 128, 256, 32, 3, kDense, Unit::sm80_tf32},
    {Loop::mma_tf32, 128, 128, 32, 3, kDense, Unit::sm80_tf32},
    {Loop::mma_tf32, 64, 64, 32, 4, kDense, Unit::sm80_tf32},
    {Loop::ffma, 128, 256, 32, 3, kDense, Unit::sm80_fp32},
    {Loop::ffma, 128, 128, 32, 3, kDense, Unit::sm80_fp32},
    {Loop::ffma, 64, 64, 32, 4, kDense, Unit::sm80_fp32},
    {Loop::mma, 128, 128, 64, 3, kGroups, Unit::sm80_grouped},
    {Loop::mma, 128, 128, 64, 3, kGated, Unit::sm80_grouped},
    {Loop::mma_tf32, 128, 128, 32, 3, kGroups, Unit::sm80_grouped},
    {Loop::ffma, 128, 128, 32, 3, kGroups, Unit::sm80_grouped},
    {Loop::ffma, 128, 128, 32, 3, kGated, Unit::sm80_grouped},
    {Loop::mma_fp8, 128, 128, 128, 3, kDense, Unit::sm80_fp8},
    {Loop::mma_fp8, 128, 128, 128, 3, kGroups | kGated, Unit::sm80_fp8},
    {Loop::fp4_stream, 16, 16, 256, 2, kDense | kGroups | kGated, Unit::stream},
    {Loop::int4_stream, 16, 16, 256, 2, kDense | kGroups | kGated, Unit::stream},
    {Loop::half_stream, 16, 16, 256, 1, kGroups | kGated, Unit::stream},
    {Loop::fp8_stream, 16, 8, 256, 2, kDense | kGroups | kGated, Unit::stream},
    {Loop::wgmma_fp4_words, 128, 256, 64, 4, kDense, Unit::fp4_words},
    {Loop::wgmma_fp4_words, 128, 128, 128, 4, kDense, Unit::fp4_words},
    {Loop::wgmma_fp4_words, 128, 96, 128, 5, kDense, Unit::fp4_words},
    {Loop::wgmma_fp4_words, 128, 64, 256, 4, kDense, Unit::fp4_words},
    {Loop::wgmma_fp4_words, 128, 32, 256, 5, kDense, Unit::fp4_words},
    {Loop::wgmma_fp4_words, 128, 64, 256, 4, kGroups | kGated, Unit::grouped_fp4_words},
    {Loop::wgmma_fp4_words, 128, 256, 64, 4, kGroups | kGated, Unit::grouped_fp4_words},
    {Loop::wgmma_fp4_words, 128, 128, 128, 4, kGroups | kGated, Unit::grouped_fp4_words},
    {Loop::wgmma_int4, 128, 256, 64, 4, kDense, Unit::int4},
    {Loop::wgmma_int4, 128, 128, 128, 4, kDense, Unit::int4},
    {Loop::wgmma_int4, 128, 96, 128, 5, kDense, Unit::int4},
    {Loop::wgmma_int4, 128, 64, 256, 4, kDense, Unit::int4},
    {Loop::wgmma_int4, 128, 32, 256, 5, kDense, Unit::int4},
    {Loop::wgmma_int4, 128, 64, 128, 7, kDense, Unit::int4},
    {Loop::wgmma_int4, 128, 64, 256, 4, kGroups | kGated, Unit::grouped_int4},
    {Loop::wgmma_int4, 128, 64, 128, 7, kGroups | kGated, Unit::grouped_int4},
    {Loop::wgmma_int4, 128, 256, 64, 4, kGroups | kGated, Unit::grouped_int4},
    {Loop::wgmma_int4, 128, 128, 128, 4, kGroups | kGated, Unit::grouped_int4},
    {Loop::wgmma_tf32, 128, 256, 32, 4, kDense, Unit::tf32},
    {Loop::wgmma_tf32, 128, 128, 32, 6, kDense, Unit::tf32},
    {Loop::wgmma_tf32, 128, 64, 32, 8, kDense, Unit::tf32},
    {Loop::wgmma_tf32, 128, 32, 32, 10, kDense, Unit::tf32},
    {Loop::wgmma_tf32, 64, 128, 32, 8, kDense, Unit::tf32},
    {Loop::wgmma_tf32, 64, 64, 32, 13, kDense, Unit::tf32},
    {Loop::wgmma_tf32, 64, 32, 32, 16, kDense, Unit::tf32},
    {Loop::wgmma_tf32, 64, 16, 32, 16, kDense, Unit::tf32},
    {Loop::wgmma_tf32, 128, 256, 32, 4, kGroups, Unit::tf32},
    {Loop::wgmma_tf32, 128, 128, 32, 6, kGroups, Unit::tf32},
    {Loop::wgmma_tf32, 128, 64, 32, 8, kGroups, Unit::tf32},
    {Loop::wgmma_pieces, 128, 128, 32, 4, kDense, Unit::fp32_pieces},
    {Loop::wgmma_pieces, 128, 64, 32, 7, kDense, Unit::fp32_pieces},
    {Loop::wgmma_pieces, 128, 32, 32, 9, kDense, Unit::fp32_pieces},
    {Loop::wgmma_pieces, 128, 16, 32, 9, kDense, Unit::fp32_pieces},
    {Loop::wgmma_pieces, 64, 64, 32, 11, kDense, Unit::fp32_pieces},
    {Loop::wgmma_pieces, 64, 32, 32, 16, kDense, Unit::fp32_pieces},
    {Loop::wgmma_pieces, 64, 16, 32, 16, kDense, Unit::fp32_pieces},
    {Loop::wgmma_pieces, 128, 128, 32, 4, kGroups, Unit::fp32_pieces},
    {Loop::wgmma_pieces, 128, 32, 32, 9, kGroups, Unit::fp32_pieces},
    {Loop::direct, 1, 4, 4, 0, kDense, Unit::direct},
    {Loop::direct, 4, 4, 4, 0, kDense, Unit::direct},
    {Loop::direct_fp32, 1, 4, 4, 0, kDense, Unit::direct},
    {Loop::direct_fp32, 4, 4, 4, 0, kDense, Unit::direct},
    {Loop::tcgen05, 128, 256, 64, 6, kDense, Unit::sm100_plain},
    {Loop::tcgen05, 128, 128, 64, 8, kDense, Unit::sm100_plain},
    {Loop::tcgen05, 128, 32, 64, 10, kDense, Unit::sm100_plain},
    {Loop::tcgen05, 128, 256, 64, 6, kGroups | kGated, Unit::sm100_plain},
    {Loop::tcgen05_fp8, 128, 256, 128, 5, kDense, Unit::sm100_fp8},
    {Loop::tcgen05_fp8, 128, 32, 128, 10, kDense, Unit::sm100_fp8},
    {Loop::tcgen05_fp8, 128, 64, 128, 9, kGroups | kGated, Unit::sm100_fp8},
    {Loop::tcgen05_fp8, 128, 256, 128, 5, kGroups | kGated, Unit::sm100_fp8},
    {Loop::tcgen05_fp4, 128, 256, 256, 5, kDense, Unit::sm100_block_scaled},
    {Loop::tcgen05_fp4, 128, 32, 256, 8, kDense, Unit::sm100_block_scaled},
    {Loop::tcgen05_fp4, 128, 64, 256, 7, kGroups, Unit::sm100_block_scaled},
    {Loop::tcgen05_fp4, 128, 256, 256, 5, kGroups, Unit::sm100_block_scaled},
    {Loop::tcgen05_mxfp8, 128, 256, 128, 5, kDense, Unit::sm100_block_scaled},
    {Loop::tcgen05_mxfp8, 128, 32, 128, 8, kDense, Unit::sm100_block_scaled},
    {Loop::tcgen05_mxfp8, 128, 64, 128, 7, kGroups, Unit::sm100_block_scaled},
    {Loop::tcgen05_mxfp8, 128, 256, 128, 5, kGroups, Unit::sm100_block_scaled},
    {Loop::sm120, 128, 128, 64, 2, kDense, Unit::sm120},
    {Loop::sm120, 128, 32, 64, 3, kDense, Unit::sm120},
    {Loop::sm120, 128, 128, 64, 2, kGroups, Unit::sm120},
    {Loop::sm120, 128, 32, 64, 3, kGroups, Unit::sm120},
    {Loop::sm120_fp8, 128, 128, 128, 2, kDense, Unit::sm120},
    {Loop::sm120_fp8, 128, 32, 128, 3, kDense, Unit::sm120},
    {Loop::sm120_fp8, 128, 128, 128, 2, kGroups, Unit::sm120},
    {Loop::sm120_fp8, 128, 32, 128, 3, kGroups, Unit::sm120},
    {Loop::sm120_fp4, 128, 128, 256, 2, kDense, Unit::sm120},
    {Loop::sm120_fp4, 128, 32, 256, 3, kDense, Unit::sm120},
    {Loop::sm120_fp4, 128, 128, 256, 2, kGroups, Unit::sm120},
    {Loop::sm120_fp4, 128, 32, 256, 3, kGroups, Unit::sm120},
    {Loop::sm120_mxfp8, 128, 128, 128, 2, kDense, Unit::sm120},
    {Loop::sm120_mxfp8, 128, 32, 128, 3, kDense, Unit::sm120},
    {Loop::sm120_mxfp8, 128, 128, 128, 2, kGroups, Unit::sm120},
    {Loop::sm120_mxfp8, 128, 32, 128, 3, kGroups, Unit::sm120},
    {Loop::wgmma_mxfp4_fp8, 128, 192, 128, 4, kDense, Unit::w4a8},
    {Loop::wgmma_mxfp4_fp8, 128, 128, 256, 3, kDense, Unit::w4a8},
    {Loop::wgmma_mxfp4_fp8, 128, 64, 256, 5, kDense, Unit::w4a8},
    {Loop::wgmma_mxfp4_fp8, 128, 32, 256, 7, kDense, Unit::w4a8},
    {Loop::wgmma_mxfp4_fp8, 128, 64, 256, 5, kGroups | kGated, Unit::grouped_w4a8},
    {Loop::wgmma_mxfp4_fp8, 128, 128, 256, 3, kGroups | kGated, Unit::grouped_w4a8},
    {Loop::wgmma_mxfp4_fp8, 128, 192, 128, 4, kGroups | kGated, Unit::grouped_w4a8},
    {Loop::wgmma_int4_fp8, 128, 192, 128, 4, kDense, Unit::w4a8},
    {Loop::wgmma_int4_fp8, 128, 128, 256, 3, kDense, Unit::w4a8},
    {Loop::wgmma_int4_fp8, 128, 64, 256, 5, kDense, Unit::w4a8},
    {Loop::wgmma_int4_fp8, 128, 32, 256, 7, kDense, Unit::w4a8},
    {Loop::wgmma_int4_fp8, 128, 64, 256, 5, kGroups | kGated, Unit::grouped_w4a8},
    {Loop::wgmma_int4_fp8, 128, 128, 256, 3, kGroups | kGated, Unit::grouped_w4a8},
    {Loop::wgmma_int4_fp8, 128, 192, 128, 4, kGroups | kGated, Unit::grouped_w4a8},
    {Loop::shallow, 64, 64, 32, 1, kDense, Unit::shallow},
    {Loop::shallow, 32, 64, 32, 1, kDense, Unit::shallow},
    {Loop::shallow_fp32, 64, 64, 32, 1, kDense, Unit::shallow},
    {Loop::shallow_fp32, 32, 64, 32, 1, kDense, Unit::shallow},
    {Loop::wgmma, 128, 256, 64, 4, kGateGradient, Unit::grouped_gate_gradient},
    {Loop::wgmma, 128, 256, 64, 4, kGatheringGateGradient, Unit::grouped_gate_gradient},
    {Loop::wgmma, 128, 256, 64, 4, kGatheringK, Unit::grouped_gathering_k},
    {Loop::wgmma, 128, 256, 64, 4, kGatheringKByColumns, Unit::grouped_gathering_k},
    {Loop::wgmma, 64, 64, 64, 5, kDense, Unit::plain_half_sm},
    {Loop::wgmma, 64, 32, 64, 7, kDense, Unit::plain_half_sm},
    {Loop::light, 64, 128, 64, 1, kByOffsets, Unit::light},
    {Loop::light, 64, 64, 64, 1, kByOffsets, Unit::light},
    {Loop::light, 32, 64, 128, 1, kByOffsets, Unit::light},
    {Loop::light_tf32, 64, 128, 32, 1, kByOffsets, Unit::light},
    {Loop::light_tf32, 64, 64, 32, 1, kByOffsets, Unit::light},
    {Loop::light_tf32, 32, 64, 64, 1, kByOffsets, Unit::light},
    {Loop::light_fp32, 64, 128, 32, 1, kByOffsets, Unit::light},
    {Loop::light_fp32, 64, 64, 32, 1, kByOffsets, Unit::light},
    {Loop::light_fp32, 32, 64, 64, 1, kByOffsets, Unit::light},
    {Loop::wgmma, 128, 128, 64, 6, kGroups | kGated, Unit::grouped_narrow},
    {Loop::wgmma, 128, 128, 64, 6, kGathering, Unit::grouped_narrow},
    {Loop::wgmma_fp4, 128, 48, 256, 2, kGroups | kGated, Unit::grouped_half_sm},
    {Loop::wgmma_fp4_words, 128, 48, 256, 2, kGroups | kGated, Unit::grouped_half_sm},
    {Loop::wgmma_int4, 128, 48, 256, 2, kGroups | kGated, Unit::grouped_half_sm},
    {Loop::wgmma, 128, 160, 64, 5, kGroups | kGated, Unit::grouped_narrow},
    {Loop::wgmma, 128, 160, 64, 5, kGathering, Unit::grouped_narrow},
    {Loop::fp4_dense_stream, 16, 16, 256, 3, kDense, Unit::dense_stream},
    {Loop::int4_dense_stream, 16, 16, 256, 3, kDense, Unit::dense_stream},
    {Loop::sm120_mxfp4_fp8, 128, 128, 128, 2, kDense, Unit::sm120},
    {Loop::sm120_mxfp4_fp8, 128, 32, 128, 4, kDense, Unit::sm120},
    {Loop::sm120_mxfp4_fp8, 128, 128, 128, 2, kGroups, Unit::sm120},
    {Loop::sm120_mxfp4_fp8, 128, 32, 128, 4, kGroups, Unit::sm120},
    {Loop::warp_tiles, 16, 32, 32, 0, kDense, Unit::warp_tiles},
    {Loop::warp_tiles, 32, 32, 32, 0, kDense, Unit::warp_tiles},
    {Loop::wgmma_fp4, 128, 192, 128, 3, kDense, Unit::fp4_wide},
    {Loop::wgmma_fp4_words, 128, 192, 128, 3, kDense, Unit::fp4_words},
    {Loop::wgmma_int4, 128, 192, 128, 3, kDense, Unit::int4},
    {Loop::wgmma_fp8, 128, 48, 128, 3, kGroups | kGated, Unit::grouped_half_sm},
});

inline constexpr int kNoKernel = -1;

/// The first row that passes the test.
template <class Test>
constexpr int find_kernel(const Test& test, int first = 0) {
  for (int index = first; index < std::ssize(kKernels); ++index) {
    if (test(kKernels[index])) return index;
  }
  return kNoKernel;
}

}  // namespace plumb::detail
