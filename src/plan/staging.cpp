#include "plan/staging.hpp"

#include "plan/conversion_tiles.hpp"
#include "plan/pairing.hpp"
#include "plumb/core/arena.hpp"

namespace plumb::detail {
namespace {

constexpr int kA = 0;
constexpr int kB = 1;

constexpr bool readable(const Lines& lines) { return lines.major == Major::k && fit_of(lines) == Fit::aligned; }

/// Adds passes to a Staging. Each takes its room from one arena and redirects the operand to it.
class Stager {
 public:
  Stager(Staging& staging, std::uintptr_t workspace, const Offsets& offsets = {})
      : staging_(staging),
        whole_(staging.ready.whole),
        memory_(unsafe_assume<std::byte, Space::global>(workspace)),
        offsets_(offsets) {}

  [[nodiscard]] Format format(int side) const { return scaling(side).format; }
  [[nodiscard]] bool has_fp8() const { return is_fp8(format(kA)) || is_fp8(format(kB)); }
  [[nodiscard]] std::int64_t rows(int side) const { return side == kA ? whole_.m : whole_.n; }

  /// No code is read, so any kernel will do.
  void drop_operands() {
    whole_.a = whole_.b = {.type = DType::bf16};
    whole_.a_scaling = whole_.b_scaling = {};
  }

  void to_fp8(bool repacks) {
    for (const int side : {kA, kB}) {
      if (format(side) == Format::none) {
        quantize(side, format_beside(format(1 - side)));
      } else if (repacks) {
        make_readable(side);
      }
    }
  }

  void make_readable(int side) {
    Operand from = operand(side);
    Passes& passes = staging_.passes[side];
    if (offsets_.count >= 0 || !readable(lines_of(from, whole_.batch, rows(side), whole_.k))) {
      const DType type = from.type;
      if (type == DType::e2m1) from.type = DType::e8m0;
      passes.repack = repack(from, rows(side), type == DType::e2m1 ? whole_.k / 2 : whole_.k);
      Operand to = passes.repack->to;
      to.type = type;
      redirect(side, to);
    }
    if (!is_fp4(format(side))) return;
    Scaling& scales = scaling(side);
    const std::int64_t cols = scale_cols(scales.format, whole_.k);
    if (!scales.tiled && readable(lines_of(scales.scales, whole_.batch, rows(side), cols))) return;
    passes.repack_scales = repack(scales.scales, rows(side), cols);
    passes.repack_scales->tiled = scales.tiled;
    scales.scales = passes.repack_scales->to;
    scales.tiled = false;
  }

  /// The operand keeps its global scale.
  void dequantize(int side, DType type) {
    const Operand codes = operand(side);
    Scaling& scales = scaling(side);
    const std::int64_t batch = codes.batch_stride == 0 && scales.scales.batch_stride == 0 ? 1 : whole_.batch;
    const Operand values = allocate(type, batch, rows(side), whole_.k);
    staging_.passes[side].dequantize = conversion(batch, side, values, codes, scales);
    staging_.passes[side].dequantize->scaling.global = {};
    scales = {.global = scales.global};
    redirect(side, values);
  }

  /// Leaves an ordinary 16-bit product.
  void to_16_bits() {
    const DType type = is_fp4_pair(whole_) ? DType::bf16 : operand(is_fp4(format(kA)) ? kB : kA).type;
    for (const int side : {kA, kB}) {
      if (is_fp4(format(side))) dequantize(side, type);
    }
    const Operand a = whole_.a_scaling.global;
    const Operand b = whole_.b_scaling.global;
    whole_.a_scaling = whole_.b_scaling = {};
    if (!a.present() && !b.present()) return;
    const std::int64_t count = a.batch_stride == 0 && b.batch_stride == 0 ? 1 : whole_.batch;
    staging_.alphas = {whole_.output.alpha, {a, b}, take(count * 4), count};
    whole_.output.alpha = {.address = staging_.alphas.to, .type = DType::f32};
  }

  /// For the Hopper kernel that decodes one operand. Of a pair, `decoded` becomes the 16-bit one.
  void to_one_fp4(int decoded) {
    const bool pair = is_fp4_pair(whole_);
    for (const int side : {kA, kB}) {
      if (pair && side == decoded) {
        dequantize(side, DType::bf16);
      } else {
        make_readable(side);
      }
    }
  }

  /// Whether the SM120 kernel takes the product; if so, it is staged for it.
  bool to_fp4_pair(const Gpu& gpu) {
    if (!gpu.fp4_mma || format(kA) != format(kB)) return false;
    make_readable(kA);
    make_readable(kB);
    return true;
  }

 private:
  [[nodiscard]] Scaling& scaling(int side) const { return side == kA ? whole_.a_scaling : whole_.b_scaling; }
  [[nodiscard]] Operand operand(int side) const { return side == kA ? whole_.a : whole_.b.transposed(); }
  void redirect(int side, const Operand& to) { (side == kA ? whole_.a : whole_.b) = side == kA ? to : to.transposed(); }

  [[nodiscard]] std::int64_t batch_of(const Operand& from) const { return from.batch_stride == 0 ? 1 : whole_.batch; }

  /// How long a line of the copy is.
  [[nodiscard]] std::int64_t spread(std::int64_t length) const {
    return offsets_.count < 0 ? length : (length / kFp8Block + offsets_.count) * kFp8Block;
  }

  std::uintptr_t take(std::int64_t bytes) {
    const auto slot = arena_.add<std::byte, 128>(bytes);
    staging_.bytes = arena_.bytes();
    return memory_[slot].address();
  }

  Operand allocate(DType type, std::int64_t batch, std::int64_t count, std::int64_t length) {
    const std::int64_t pitch = repacked({.count = count, .length = length, .element_bytes = size_of(type)}).pitch;
    return {take(batch * count * pitch * size_of(type)), batch == 1 ? 0 : count * pitch, count == 1 ? 0 : pitch,
            length == 1 ? 0 : 1, type};
  }

  Repack repack(const Operand& from, std::int64_t count, std::int64_t length) {
    return {batch_of(from), count, length, from, allocate(from.type, batch_of(from), count, spread(length)), offsets_};
  }

  [[nodiscard]] Conversion conversion(std::int64_t batch, int side, const Operand& values, const Operand& codes,
                                      const Scaling& scales) const {
    return {.batch = batch,
            .rows = rows(side),
            .k = whole_.k,
            .values = values,
            .codes = codes,
            .scaling = scales,
            .offsets = offsets_,
            .options = whole_.options,
            .device = whole_.device};
  }

  void quantize(int side, Format to) {
    const Operand values = operand(side);
    const std::int64_t batch = batch_of(values);
    const Operand codes = allocate(DType::e4m3, batch, rows(side), spread(whole_.k));
    const Operand by_column = allocate(DType::f32, batch, scale_cols(to, spread(whole_.k)), rows(side));
    scaling(side) = {.scales = by_column.transposed(), .format = to};
    Passes& passes = staging_.passes[side];
    passes.quantize = conversion(batch, side, values, codes, scaling(side));
    passes.maxima = take(convert::plan_quantize(*passes.quantize).maxima * 4);
    redirect(side, codes);
  }

  Staging& staging_;
  Problem& whole_;
  Arena<128> arena_;
  BoundArena<Space::global, 128> memory_;
  Offsets offsets_;
};

/// `frugal` gives up whatever is done for speed alone.
Staging stage_dense(const Problem& problem, const Gpu& gpu, std::uintptr_t workspace, bool frugal) {
  Staging staging{.ready = {.whole = problem}};
  Stager stager(staging, workspace);
  if (problem.empty() || problem.k == 0) {
    stager.drop_operands();
  } else if (stager.has_fp8()) {
    // The portable kernel rounds differently, and whether A needs a copy depends on M.
    stager.to_fp8(!frugal || (gpu.hopper && problem.options.batch_invariant));
    const Problem& ready = staging.ready.whole;
    if (!gpu.hopper || !readable(lines_of_a(ready)) || !readable(lines_of_b(ready)))
      staging.multiplier = Multiplier::portable_fp8;
  } else if (stager.to_fp4_pair(gpu)) {
    staging.multiplier = Multiplier::fp4_pair;
  } else {
    // Under batch_invariant nothing may depend on M.
    const bool invariant = problem.options.batch_invariant;
    const bool b_is_wide = is_fp4_pair(problem) ? !invariant && problem.n < problem.m : is_fp4(stager.format(kA));
    const int wide = b_is_wide ? kB : kA;
    if (gpu.hopper && (frugal || invariant || stager.rows(wide) <= kMostRowsForFp4Kernel)) {
      stager.to_one_fp4(wide);
    } else {
      stager.to_16_bits();
    }
  }
  return staging;
}

}  // namespace

Problem Staging::product(std::int64_t index) const {
  if (products() == 1) return ready.whole;
  Problem one = ready.whole.from(index, 0, 0);
  one.batch = 1;
  for (Operand* operand : {&one.a, &one.b, &one.output.d, &one.output.c, &one.output.bias}) operand->batch_stride = 0;
  one.output.alpha.address += 4 * index;
  return one;
}

Staging plan_staging(const Problem& problem, const Gpu& gpu, std::uintptr_t workspace, std::size_t workspace_limit) {
  Staging staging = stage_dense(problem, gpu, workspace, false);
  if (staging.bytes > workspace_limit) {
    const Staging frugal = stage_dense(problem, gpu, workspace, true);
    if (frugal.bytes < staging.bytes) staging = frugal;
  }
  return staging;
}

Staging plan_staging(const GroupedProblem& problem, const Gpu& gpu, std::uintptr_t workspace) {
  Staging staging{.ready = problem};
  if (problem.is_list()) return staging;
  const bool split_k = problem.grouping == Grouping::split_k;
  Stager stager(staging, workspace,
                split_k ? Offsets{problem.data, problem.whole.batch, problem.index_bytes} : Offsets{});
  if (problem.whole.empty() || problem.whole.k == 0) {
    stager.drop_operands();
  } else if (stager.has_fp8()) {
    stager.to_fp8(true);
    staging.ready.spread_k = split_k;
  } else if (!stager.to_fp4_pair(gpu)) {
    if (gpu.hopper) {
      stager.to_one_fp4(problem.grouping == Grouping::split_n ? kB : kA);
    } else {
      stager.to_16_bits();
      if (staging.alphas.count > 1) staging.ready.group_alphas = staging.alphas.to;
    }
  }
  return staging;
}

std::string pass_names(const Staging& staging) {
  std::string names;
  for (const int side : {kA, kB}) {
    const Passes& passes = staging.passes[side];
    const auto add = [&](bool present, const char* pass, const char* part) {
      if (present) names.append(pass).append(side == kA ? " A" : " B").append(part).append(" + ");
    };
    add(passes.quantize.has_value(), "quantise", "");
    add(passes.dequantize.has_value(), "dequantise", "");
    add(passes.repack.has_value(), "repack", "");
    add(passes.repack_scales.has_value(), "repack", "'s scales");
  }
  return names;
}

}  // namespace plumb::detail
