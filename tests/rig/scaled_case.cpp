#include "rig/scaled_case.hpp"

#include <algorithm>
#include <array>

namespace plumb::rig {
namespace {

std::int64_t legal_k(const Pair& pair, std::int64_t k) {
  const int last = std::max(pair.a.format, pair.b.format);
  std::int64_t block = last >= PLUMB_MXFP4 ? 32 : (last == PLUMB_NVFP4 ? 16 : 1);
  if (last == PLUMB_INT4) block = std::max({pair.a.group, pair.b.group, 2});
  return (k + block - 1) / block * block;
}

/// Every element gets an address of its own, and what was aligned for 16-bit elements is so for bytes.
Storage for_codes(Storage storage) {
  if (storage.step == 0) storage.step = 1;
  if (storage.line_sign == 0) storage.line_sign = 1;
  if (storage.batch_sign == 0) storage.batch_sign = 1;
  for (std::int64_t* length : {&storage.offset, &storage.align, &storage.pad, &storage.batch_pad}) {
    if (*length % 8 == 0) *length *= 2;
  }
  return storage;
}

void vary(Dice& dice, Oddness oddness, Coding& coding, Storage& codes, Order k_major) {
  codes = for_codes(codes);
  if (oddness == Oddness::aligned) codes.order = k_major;
  if (coding.is_plain()) return;
  if (oddness != Oddness::aligned) coding.scales = for_codes(random_features(dice, oddness, {}).a);
  if (coding.is_fp8()) {
    coding.scale_type = dice.pick({PLUMB_F32, PLUMB_BF16});
  } else if (coding.is_int4()) {
    coding.zeros = dice.pick({Zeros::none, Zeros::nibbles, Zeros::bytes});
  } else {
    coding.tiled = dice.one_in(4);
    if (coding.is_fp4()) coding.globals = dice.pick({Globals::none, Globals::one, Globals::each});
  }
}

}  // namespace

Coding coded(plumb_format format) {
  if (format == PLUMB_NVFP4) return {format, PLUMB_E2M1, PLUMB_E4M3, {.align = 16}, false, kPoisonByte, Globals::each};
  if (format == PLUMB_MXFP4) return {format, PLUMB_E2M1, PLUMB_E8M0, {.align = 16}};
  if (format == PLUMB_INT4) return int4(32);
  if (format == PLUMB_MXFP8) return {format, PLUMB_E4M3, PLUMB_E8M0, {.align = 16}};
  return {format, PLUMB_E4M3, PLUMB_F32, {.order = format == PLUMB_FP8_1X128 ? Order::col : Order::row}};
}

std::string name_of(const Coding& coding) {
  if (coding.is_plain()) return coding.type == PLUMB_BF16 ? "bf16" : "fp16";
  if (coding.is_int4()) {
    return "int4_" + (coding.group == 0 ? "row" : std::to_string(coding.group)) + '_' +
           name_of(plain(coding.scale_type)) + (coding.zeros == Zeros::none ? "" : "_zeros");
  }
  const std::string name =
      std::array{"tensor", "row", "1x128", "128x128", "nvfp4", "mxfp4", "mxfp8"}[coding.format - 1];
  return name + (coding.type == PLUMB_E5M2 ? "_e5m2" : "") + (coding.tiled ? "_128x4" : "");
}

std::string name_of(const Pair& pair) { return name_of(pair.a) + "_by_" + name_of(pair.b); }

std::vector<Pair> main_fp8_pairs() {
  return {{coded(PLUMB_FP8_1X128), coded(PLUMB_FP8_128X128)},
          {coded(PLUMB_FP8_1X128), coded(PLUMB_FP8_1X128)},
          {coded(PLUMB_FP8_ROW), coded(PLUMB_FP8_ROW)},
          {coded(PLUMB_FP8_TENSOR), coded(PLUMB_FP8_TENSOR)},
          {plain(PLUMB_BF16), coded(PLUMB_FP8_128X128)}};
}

std::vector<Pair> main_fp4_pairs() {
  return {{plain(PLUMB_BF16), coded(PLUMB_NVFP4)},  {plain(PLUMB_F16), coded(PLUMB_NVFP4)},
          {plain(PLUMB_BF16), coded(PLUMB_MXFP4)},  {plain(PLUMB_F16), coded(PLUMB_MXFP4)},
          {coded(PLUMB_NVFP4), coded(PLUMB_NVFP4)}, {coded(PLUMB_MXFP4), coded(PLUMB_MXFP4)}};
}

std::vector<Pair> main_mxfp8_pairs() {
  return {{coded(PLUMB_MXFP8), coded(PLUMB_MXFP8)}, {plain(PLUMB_F16), coded(PLUMB_MXFP8)}};
}

std::vector<Pair> main_int4_pairs() {
  return {{plain(PLUMB_BF16), int4(128)},
          {plain(PLUMB_F16), int4(64, PLUMB_F16, Zeros::nibbles)},
          {plain(PLUMB_BF16), int4(32, PLUMB_F16, Zeros::bytes)},
          {plain(PLUMB_F16), int4(0, PLUMB_BF16, Zeros::bytes)}};
}

std::vector<Pair> main_w4a8_pairs() {
  Coding rows = coded(PLUMB_FP8_ROW), tensor = coded(PLUMB_FP8_TENSOR);
  rows.short_scales = tensor.short_scales = true;
  return {{rows, coded(PLUMB_MXFP4)},
          {rows, int4(128)},
          {tensor, int4(0, PLUMB_F16, Zeros::nibbles)},
          {rows, int4(32, PLUMB_F16, Zeros::bytes)}};
}

ScaledCase scaled(const Pair& pair, std::int64_t m, std::int64_t n, std::int64_t k) {
  ScaledCase problem{{.m = m, .n = n, .k = legal_k(pair, k)}, pair.a, pair.b};
  problem.base.a.align = problem.base.b.align = 16;
  return problem;
}

ScaledCase scaled_groups(const Pair& pair, int grouping, Sizes sizes, std::int64_t other, std::int64_t depth) {
  // With N split, the weights are A.
  ScaledCase problem = grouping == PLUMB_SPLIT_N ? scaled({pair.b, pair.a}, other, 0, depth)
                                                 : scaled(pair, grouping == PLUMB_SPLIT_K ? depth : 0, other, depth);
  problem.grouping = grouping;
  problem.sizes = std::move(sizes);
  return problem;
}

std::vector<int> groupings_for(const Pair& pair) {
  std::vector<int> groupings{PLUMB_SPLIT_M, PLUMB_SPLIT_N, PLUMB_MASKED};
  if (pair.a.is_4_bit() || pair.b.is_4_bit()) return groupings;
  if (pair.a.is_fp8() || pair.b.is_fp8()) groupings.push_back(PLUMB_SPLIT_K);
  if (pair.a.is_fp8() && pair.b.is_fp8()) groupings.insert(groupings.end(), {PLUMB_LIST, PLUMB_HOST_LIST});
  return groupings;
}

ScaledCase placed(ScaledCase problem, Place place) {
  problem.base = placed(problem.base, place);
  problem.a.scales.place = problem.b.scales.place = place;
  return problem;
}

ScaledCase random_scaled_case(Dice& dice, const Pair& pair, int grouping, Oddness oddness, double work) {
  const std::int64_t count = grouping == kDense ? 1 : dice.pick({1, 2, 3, 8});
  ScaledCase problem{random_case(dice, oddness, std::max(work / count, 3e5)), pair.a, pair.b, grouping};
  if (dice.one_in(3)) std::swap(problem.a, problem.b);
  Case& base = problem.base;
  base.k = legal_k(pair, base.k);
  base.workspace = Workspace::exact;
  if (base.input == PLUMB_F32) base.input = PLUMB_F16;
  vary(dice, oddness, problem.a, base.a, Order::row);
  vary(dice, oddness, problem.b, base.b, Order::col);
  if (problem.a.has_byte_codes() && dice.one_in(4)) {
    problem.a.type = PLUMB_E5M2;
  } else if (problem.b.has_byte_codes() && dice.one_in(4)) {
    problem.b.type = PLUMB_E5M2;
  }
  if (grouping == kDense) return problem;
  const std::int64_t across = grouping == PLUMB_SPLIT_N ? base.n : base.m;
  problem.sizes = random_sizes(dice, count, grouping == PLUMB_SPLIT_K ? base.k : across);
  problem.tail = dice.pick({0, 0, 1, 70});
  if (base.addend == Addend::in_place) base.addend = Addend::separate;
  if (base.bias == Bias::col && grouping >= PLUMB_LIST) base.bias = Bias::row;
  return problem;
}

// FP8 tensor cores keep about 14 bits while they sum a block.
double sum_error(const ScaledCase& problem) {
  const bool fp8 = problem.a.has_byte_codes() || problem.b.has_byte_codes();
  return sum_error(problem.base) + (fp8 && problem.base.values != Fill::integers ? 0x1p-11 : 0);
}

}  // namespace plumb::rig
