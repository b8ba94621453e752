// The problems and candidates that a line of `key=value` words stands for.
#pragma once

#include <map>
#include <sstream>
#include <string>
#include <utility>

#include "plan/tuning.hpp"
#include "plumb/core/error.hpp"

namespace plumb::detail {

inline constexpr std::size_t kPoolBytes = std::size_t{3} << 30;

struct Pools {
  std::byte *inputs, *codes, *fp8_scales, *fp4_scales, *outputs;
};

/// One line of input: `key=value` words.
class Settings {
 public:
  explicit Settings(const std::string& line) {
    std::istringstream words(line);
    for (std::string word; words >> word;)
      values_[word.substr(0, word.find('='))] = std::stoi(word.substr(word.find('=') + 1));
  }
  [[nodiscard]] int get(const char* key, int otherwise = 0) const {
    return values_.contains(key) ? values_.at(key) : otherwise;
  }
  [[nodiscard]] bool allows(const char* key, int value) const { return get(key, value) == value; }

 private:
  std::map<std::string, int> values_;
};

inline bool selected(const Settings& settings, const Candidate& plan) {
  const KernelRow& row = plan.row();
  return settings.allows("loop", static_cast<int>(row.loop)) && settings.allows("hopper", row.wgmma()) &&
         settings.allows("tile_m", row.tile_m) && settings.allows("tile_n", row.tile_n) &&
         settings.allows("cluster_m", plan.tiling.cluster.m) && settings.allows("cluster_n", plan.tiling.cluster.n) &&
         settings.allows("cluster_k", plan.tiling.cluster.k) && settings.allows("repack_a", plan.repack_a) &&
         settings.allows("repack_b", plan.repack_b) && settings.allows("swap", plan.swap) &&
         settings.allows("permute", plan.permute_b) && settings.allows("splits", plan.tiling.splits) &&
         settings.allows("stages", row.stages) && settings.allows("ways", plan.ways.count());
}

/// Each call of a graph gets operands of its own, as far as the pools reach.
inline Problem problem_for(const Settings& settings, const Pools& pools, int call) {
  Problem problem{.batch = settings.get("batch", 1),
                  .m = settings.get("m"),
                  .n = settings.get("n"),
                  .k = settings.get("k"),
                  .device = 0};
  const DType type = settings.get("fp32") != 0 ? DType::f32 : DType::bf16;
  const DType out_type = settings.get("fp32_out") != 0 ? DType::f32 : type;
  const auto place = [&](std::byte* pool, std::size_t pool_bytes, std::int64_t rows, std::int64_t cols, bool by_rows,
                         DType element) {
    const std::int64_t bytes = round_up<1024>(problem.batch * rows * cols * size_of(element) + 16).value();
    if (std::cmp_greater(bytes, pool_bytes)) throw Error(PLUMB_INVALID_ARGUMENT, "an operand is larger than its pool");
    const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(pool + call % (pool_bytes / bytes) * bytes);
    return Operand{address, problem.batch == 1 ? 0 : rows * cols, rows == 1 ? 0 : (by_rows ? cols : 1),
                   cols == 1 ? 0 : (by_rows ? 1 : rows), element};
  };
  problem.a = place(pools.inputs, kPoolBytes / 2, problem.m, problem.k, settings.get("a_mn") == 0, type);
  problem.a.address += settings.get("a_offset") * size_of(type);
  problem.b =
      place(pools.inputs + kPoolBytes / 2, kPoolBytes / 2, problem.k, problem.n, settings.get("b_mn") != 0, type);
  problem.output.d = place(pools.outputs, kPoolBytes, problem.m, problem.n, true, out_type);
  if (settings.get("c") != 0) {
    problem.output.c = place(pools.inputs, kPoolBytes, problem.m, problem.n, true, out_type);
    problem.output.beta.value = 1;
  }
  if (settings.get("bias") != 0) problem.output.bias = {problem.b.address, 0, 0, 1, type};
  if (settings.get("gelu") != 0) problem.output.activation = Activation::gelu_tanh;
  const auto quantize = [&](const char* key, std::int64_t rows, std::size_t half, Scaling& scaling) {
    const auto format = static_cast<Format>(settings.get(key));
    const bool four_bits = is_4_bit(format);
    scaling = {.format = format, .group_shift = 7};
    const auto scales = [&](std::byte* pool, DType scale_type) {
      return place(pool, kPoolBytes / 2, scale_rows(format, rows), scaling.columns(problem.k),
                   format != Format::fp8_1x128 || settings.get("scales_by_rows") != 0, scale_type);
    };
    if (!four_bits) scaling.scales = scales(pools.fp8_scales + half, DType::f32);
    if (format == Format::nvfp4) scaling.scales = scales(pools.fp4_scales + kPoolBytes / 2, DType::e4m3);
    if (format == Format::mxfp4) scaling.scales = scales(pools.fp4_scales, DType::e8m0);
    if (format == Format::int4) scaling.scales = scales(pools.inputs, DType::bf16);
    const DType codes = format == Format::int4 ? DType::u4 : (four_bits ? DType::e2m1 : DType::e4m3);
    return place(pools.codes + half, kPoolBytes / 2, rows, problem.k / (four_bits ? 2 : 1), true, codes);
  };
  if (settings.get("a_format") != 0) problem.a = quantize("a_format", problem.m, 0, problem.a_scaling);
  if (settings.get("b_format") != 0)
    problem.b = quantize("b_format", problem.n, kPoolBytes / 2, problem.b_scaling).transposed();
  problem.options.pdl = settings.get("pdl", 1) != 0;
  problem.options.tf32 = settings.get("tf32") != 0;
  return problem;
}

}  // namespace plumb::detail
