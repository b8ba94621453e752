#include "plan/routes.hpp"

#include <cmath>
#include <limits>

#include "plan/profile.hpp"
#include "steps/group_tiling.hpp"

namespace plumb::detail {
namespace {

bool has_mxfp8(const Problem& problem) {
  return problem.a_scaling.format == Format::mxfp8 || problem.b_scaling.format == Format::mxfp8;
}

bool tensor_cores_take_scales(const Problem& problem, const Target& target) {
  const bool one_format = problem.a_scaling.format == problem.b_scaling.format || has_mxfp8(problem);
  return one_format && (is_in(target.arch, kSm120) || target.runs_pairs(problem.options));
}

/// Whether weights have more range than the FP16 beside them. Only NVFP4's have not, but for their global scale.
bool outranges(const Scaling& scaling, const Operand& other) {
  return other.type == DType::f16 && scaling.present() && scaling.scales.type != DType::e4m3;
}

/// Of a dense product. Beside FP8 the kernel only saves the launch that quantises, whose work each block repeats.
int most_rows_to_stream(Format weights, std::int64_t k) {
  if (!is_fp8(weights)) return is_4_bit(weights) ? stream::kBandRows : 0;
  if (has_k_blocks(weights)) return k <= 4096 ? 4 : 2;
  return k <= 2048 ? 2 : 0;
}

/// Of a dense product whose 4-bit weights are decoded in a step of their own. Those are A if `b_has_the_rows`. Infinite
/// where the estimates do not decide.
double time_if_decoded_once(const Problem& problem, bool b_has_the_rows, const Target& target) {
  constexpr double kNever = std::numeric_limits<double>::infinity();
  const std::int64_t rows = b_has_the_rows ? problem.n : problem.m, cols = b_has_the_rows ? problem.m : problem.n;
  if (rows <= kNarrowGroupTile || problem.batch > 1 || !tma_can_read(problem)) return kNever;
  const Operand codes = b_has_the_rows ? problem.a : problem.b.transposed();
  const Scaling& scaling = b_has_the_rows ? problem.a_scaling : problem.b_scaling;
  const DType type = (b_has_the_rows ? problem.b : problem.a).type;
  if (!decodes_by_pairs(codes, scaling, type, cols * problem.k, target)) return kNever;

  Problem decoded = problem;
  decoded.a_scaling = decoded.b_scaling = {};
  const Operand values{0, 0, round_up<64>(problem.k).value(), 1, type};
  (b_has_the_rows ? decoded.a : decoded.b) = b_has_the_rows ? values : values.transposed();
  const double rate = target.costs->decoded_bytes * target.sms_within(problem.options.sm_limit);
  const double decoding = target.costs->decode_once + 2.0 * cols * problem.k / rate;
  return decoding + dense_time(decoded, target);
}

/// Otherwise each tile decodes its weights.
bool is_worth_decoding_once(const Problem& problem, bool b_has_the_rows, const Target& target) {
  if ((b_has_the_rows ? problem.n : problem.m) > kMostRowsForFp4Kernel) return true;
  const double once = time_if_decoded_once(problem, b_has_the_rows, target);
  return std::isfinite(once) && once < dense_time(problem, target);
}

/// Whether a kernel multiplies these 4-bit weights by E4M3 as it is.
bool has_w4a8_kernel(const Problem& problem, const Scaling& weights, const Target& target) {
  // Hopper's applies a scale only once in 128 of K.
  if (target.has_wgmma()) return weights.format != Format::int4 || weights.column_of(kFp8Block - 1) == 0;
  const Grouping grouping = problem.groups.grouping;
  const bool splits_weights =
      problem.groups.present() && keeps_sides(problem, grouping) != (grouping == Grouping::split_n);
  return target.arch == Arch::sm120 && weights.format == Format::mxfp4 && !splits_weights;
}

}  // namespace

Routes::Routes(const Problem& problem, const Target& target) {
  if (!problem.quantized() || problem.groups.is_list()) {
    add({});
  } else if (problem.w4a8()) {
    add_for_w4a8(problem, target);
  } else if (is_fp8(problem.a_scaling.format) || is_fp8(problem.b_scaling.format)) {
    add_for_fp8(problem, target);
  } else if (tensor_cores_take_scales(problem, target)) {
    add_for_block_scales(problem, target);
  } else if (has_mxfp8(problem)) {
    add_for_mxfp8(problem);
  } else {
    add_for_4_bits(problem, target);
  }
}

void Routes::add_for_block_scales(const Problem& problem, const Target& target) {
  const auto prepared = [](const Scaling& own) { return own.present() ? Preparation::align : Preparation::quantize; };
  // The rows that a kernel takes must lie within one tile of the layout, or start one. Offsets rule that out, and so
  // does SM100's choice of a width for each group.
  const Grouping grouping = problem.groups.grouping;
  const bool straddles = grouping == Grouping::split_m || (grouping == Grouping::masked && target.arch == Arch::sm100);
  add({.a = prepared(problem.a_scaling),
       .b = prepared(problem.b_scaling),
       .reads_tiles_of_a = !straddles,
       .reads_tiles_of_b = grouping != Grouping::split_n});
}

void Routes::add_for_fp8(const Problem& problem, const Target& target) {
  const auto with_codes = [&](Preparation codes) -> Route {
    return {problem.a_scaling.present() ? codes : Preparation::quantize,
            problem.b_scaling.present() ? codes : Preparation::quantize};
  };
  if (has_few_rows_to_stream(problem)) add({.only_streamed = true});
  add(with_codes(Preparation::align));
  // The portable kernel reads any strides. But it rounds differently, and whether A needs a copy depends on M.
  const bool one_kernel = is_in(target.arch, kHopper | kSm120) && problem.options.batch_invariant;
  if (!problem.groups.present() && !one_kernel) add(with_codes(Preparation::none));
}

/// BF16 holds its values. A 16-bit operand gets the same ones as on Blackwell.
void Routes::add_for_mxfp8(const Problem& problem) {
  const auto decoded = [](const Scaling& own) {
    return own.present() ? Preparation::dequantize : Preparation::round_trip;
  };
  add({decoded(problem.a_scaling), decoded(problem.b_scaling)});
}

void Routes::add_for_4_bits(const Problem& problem, const Target& target) {
  const Format a = problem.a_scaling.format, b = problem.b_scaling.format;
  const bool pair = is_4_bit(a) && is_4_bit(b);
  const bool invariant = problem.options.batch_invariant;
  if (!pair && (has_few_rows_to_stream(problem) || may_stream_in_bands(problem, target))) add({.only_streamed = true});

  const bool splits = outranges(problem.a_scaling, problem.b) || outranges(problem.b_scaling, problem.a);
  const auto decoded_once = [&](Format own) {
    if (splits) return is_4_bit(own) ? Preparation::repeat : Preparation::split;
    return is_4_bit(own) ? Preparation::dequantize : Preparation::none;
  };
  if (!target.has_wgmma()) return add({decoded_once(a), decoded_once(b)});

  // Hopper decodes one operand, the weights, beside 16-bit rows. Under batch_invariant nothing may depend on M.
  bool b_has_the_rows = pair ? !invariant && problem.n < problem.m : is_4_bit(a);
  if (problem.groups.present()) b_has_the_rows = problem.groups.grouping == Grouping::split_n;
  const bool may_decode_once = !problem.groups.present() && !invariant && !splits;
  if (may_decode_once && is_worth_decoding_once(problem, b_has_the_rows, target))
    add({decoded_once(a), decoded_once(b)});
  const Preparation rows = pair ? Preparation::dequantize : Preparation::align;
  Route route = b_has_the_rows ? Route{Preparation::align, rows} : Route{rows, Preparation::align};
  Problem ready = problem;
  if (pair) (b_has_the_rows ? ready.b_scaling : ready.a_scaling) = {};
  // The streaming kernel is worth a copy of the few scales that it cannot read.
  route.reads_words =
      !has_few_rows_to_stream(ready) || streams_scales(ready.a_scaling.present() ? ready.a_scaling : ready.b_scaling);
  add(route);
}

/// Where no kernel takes the pair, FP8 becomes BF16.
void Routes::add_for_w4a8(const Problem& problem, const Target& target) {
  const bool a_is_fp8 = is_fp8(problem.a_scaling.format);
  const bool on_fp8_cores = (a_is_fp8 ? problem.a : problem.b).type == DType::e4m3 &&
                            has_w4a8_kernel(problem, a_is_fp8 ? problem.b_scaling : problem.a_scaling, target);
  if (!on_fp8_cores) {
    Problem widened = problem;
    (a_is_fp8 ? widened.a_scaling : widened.b_scaling) = {};
    add_for_4_bits(widened, target);
  } else if (target.has_wgmma() ? streams_beside_fp8(problem) : has_few_rows_to_stream(problem)) {
    add({.only_streamed = true});
  }
  for (Route& route : std::span(routes_).first(count_)) (a_is_fp8 ? route.a : route.b) = Preparation::dequantize;
  if (!on_fp8_cores) return;
  const bool hopper = target.has_wgmma();
  add({.a = Preparation::align,
       .b = Preparation::align,
       .reads_tiles_of_a = !hopper,
       .reads_tiles_of_b = !hopper,
       .reads_words = hopper});
}

bool has_few_rows_to_stream(const Problem& problem) {
  if (problem.options.batch_invariant) return false;
  const bool weights_are_a =
      is_4_bit(problem.a_scaling.format) || (problem.a_scaling.present() && !problem.b_scaling.present());
  const Format format = (weights_are_a ? problem.a_scaling : problem.b_scaling).format;
  if (problem.groups.present()) {
    return problem.groups.grouping == Grouping::split_m && problem.batch <= stream::kMostGroups &&
           problem.m <= stream::most_mean_rows(format) * problem.batch;
  }
  const std::int64_t rows = weights_are_a ? problem.n : problem.m;
  return problem.batch == 1 && rows <= most_rows_to_stream(format, problem.k);
}

bool may_stream_in_bands(const Problem& problem, const Target& target) {
  const bool weights_are_a = is_4_bit(problem.a_scaling.format);
  if (weights_are_a == is_4_bit(problem.b_scaling.format) || problem.groups.present() || problem.batch != 1)
    return false;
  const std::int64_t rows = weights_are_a ? problem.n : problem.m;
  return rows > stream::kBandRows && rows <= stream::kMostDenseRows && target.has_wgmma() &&
         !problem.options.batch_invariant && tma_can_read(problem);
}

double time_in_tiles(const Problem& problem, const Target& target) {
  return std::min(dense_time(problem, target),
                  time_if_decoded_once(problem, is_4_bit(problem.a_scaling.format), target));
}

bool streams_beside_fp8(const Problem& problem) {
  constexpr int kMostMeanRows = 6, kMostRows = 8;
  if (!has_few_rows_to_stream(problem)) return false;
  if (problem.groups.present()) return problem.m <= kMostMeanRows * problem.batch;
  return (is_4_bit(problem.a_scaling.format) ? problem.n : problem.m) <= kMostRows;
}

bool has_few_rows_in_groups(const Problem& problem, int most_rows) {
  const Grouping grouping = problem.groups.grouping;
  const bool rows_are_the_kernels_n = keeps_sides(problem, grouping) == (grouping == Grouping::split_n);
  if (!rows_are_the_kernels_n) return false;
  if (problem.groups.has_tail()) return problem.axis() <= most_rows * problem.batch;
  return grouping == Grouping::masked && problem.m <= 2 * most_rows;
}

bool has_narrow_groups(const Problem& problem) {
  return has_few_rows_in_groups(problem, is_fp8(problem.a_scaling.format) ? 48 : 64);
}

}  // namespace plumb::detail
