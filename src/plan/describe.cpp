// Plans, in words.
#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <span>
#include <sstream>
#include <string>
#include <utility>

#include "plan/plan.hpp"
#include "steps/direct.hpp"

namespace plumb::detail {
namespace {

template <class... Visitors>
struct Overloads : Visitors... {
  using Visitors::operator()...;
};
template <class... Visitors>
Overloads(Visitors...) -> Overloads<Visitors...>;

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

std::string name_of(const Gemm& step) {
  const Candidate& choice = step.choice;
  const KernelRow& row = choice.row();
  const Tiling& tiling = choice.tiling;
  std::string name = row.loop_row().name;
  if (!row.loop_row().tuned) return name;
  name += text(' ', row.tile_m, 'x', row.tile_n, 'x', row.tile_k);
  if (row.shallow()) return name;
  name += row.direct() || row.by_warps() ? text(" ways ", choice.ways.count()) : text(" stages ", row.stages);
  if (tiling.cluster.tiles() > 1) name += text(" cluster ", tiling.cluster.m, 'x', tiling.cluster.n);
  if (choice.swap) name += " swapped";
  if (tiling.splits > 1) name += text(" split-k ", tiling.splits);
  if (tiling.cluster.k > 1) name += text(" split-k ", tiling.cluster.k, " in clusters");
  if (choice.repack_a || choice.repack_b) name += text(" repack ", int{choice.repack_a} + int{choice.repack_b});
  if (choice.permute_b) name += " permuted";
  return name;
}

/// "hopper-fp8" becomes "hopper-grouped-fp8".
std::string grouped_name(const KernelRow& row) {
  std::string name = row.loop_row().name;
  return name.insert(std::min(name.find('-'), name.size()), "-grouped");
}

std::string name_of(const GroupedGemm& step) {
  const KernelRow& row = kKernels[step.kernel];
  if (!row.needs_tma()) return text(grouped_name(row), ' ', row.tile_m, 'x', row.tile_n);
  return text(grouped_name(row), ' ', row.tile_m, "x(..", row.tile_n, ")x", row.tile_k,
              step.permuted ? " permuted" : "");
}

std::string name_of(const light::Gemm& step) {
  const KernelRow& row = kKernels[step.kernel];
  return text(grouped_name(row), ' ', row.tile_m, 'x', row.tile_n, 'x', row.tile_k);
}

std::string name_of(const stream::Gemm& step) {
  const KernelRow& row = kKernels[step.kernel];
  const int splits = step.shape.splits.value();
  return (step.shape.groups == 0 ? row.loop_row().name : grouped_name(row)) +
         (splits > 1 ? text(" split-k ", splits) : "");
}

std::string treatment(const char* side, const GemmInput& input, bool repacked, bool shifted) {
  if (!repacked && fit_of(input.lines) == Fit::aligned) return "";
  if (repacked) return text("; the kernel's ", side, " operand is repacked into aligned lines");
  return text("; the kernel's ", side, " operand is not 16-byte aligned and is ",
              shifted ? "realigned in registers" : "gathered by plain loads");
}

std::string reason_for(const Gemm& step) {
  const Candidate& choice = step.choice;
  if (!choice.row().loop_row().tuned) return "no faster kernel on this GPU reads these operands";
  const Tiling& tiling = choice.tiling;
  const int size = tiling.cluster.size();
  const std::string estimate = text("the lowest estimate (", std::lround(choice.microseconds), " us): ");
  if (choice.row().shallow()) return text(estimate, tiling.units(), " tiles of a short K, by plain loads");
  if (choice.row().by_warps())
    return text(estimate, tiling.units(), " small tiles, each straight from memory into registers");
  if (choice.row().direct())
    return text(estimate, direct::tiles_of(choice), " tiles straight from memory, in ", choice.clusters, " blocks");
  std::string reason = text(estimate, std::int64_t{tiling.units()} * tiling.cluster.tiles(), " tiles in ",
                            ceil_div(tiling.items(), choice.clusters), " waves of ", choice.clusters * size, " blocks");
  if (tiling.splits > 1) reason += text(", with K split in the last ", tiling.split_units * size, " tiles");
  return reason + treatment("left", step.a, choice.repack_a, choice.row().shifted()) +
         treatment("right", step.b, choice.repack_b, false);
}

/// What is done to the operands first.
class Preparations {
 public:
  enum Kind : std::uint8_t { kQuantize, kDequantize, kSplit, kRepack, kRepackScales };

  void add(convert::Side side, Kind kind) { done_.emplace(side, kind); }

  /// Such as "quantise A + repack B + ", or nothing.
  [[nodiscard]] std::string names() const {
    constexpr std::array kVerbs{"quantise", "dequantise", "split", "repack", "repack"};
    std::string names;
    for (const auto& [side, kind] : done_)
      names +=
          text(kVerbs[kind], side == convert::Side::a ? " A" : " B", kind == kRepackScales ? "'s scales + " : " + ");
    return names;
  }

  [[nodiscard]] std::string reasons() const {
    constexpr const char* kAligned = "the kernel reads 16-byte aligned lines; ";
    constexpr std::array kReasons{"a 16-bit operand beside FP8 is quantised first; ",
                                  "codes are decoded once, into the workspace; ",
                                  "FP16 cannot hold every weight, so it becomes two BF16 pieces; ", kAligned, kAligned};
    std::string reasons;
    for (const auto& [side, kind] : done_) {
      if (reasons.find(kReasons[kind]) == std::string::npos) reasons += kReasons[kind];
    }
    return reasons;
  }

 private:
  std::set<std::pair<convert::Side, Kind>> done_;
};

}  // namespace

/// Where a product runs in several parts, this tells of the last.
Explanation explain(const Plan& plan) {
  Explanation last{"none", "the output has no elements"};
  Preparations first;
  Repack repack{};
  int group_splits = 1;
  plan.steps.for_each(
      Overloads{[&](const convert::Quantize& step) { first.add(step.side, Preparations::kQuantize); },
                [&](const convert::QuantizeRows& step) { first.add(step.side, Preparations::kQuantize); },
                [&](const convert::Dequantize& step) { first.add(step.side, Preparations::kDequantize); },
                [&](const DecodeFp4& step) { first.add(step.side, Preparations::kDequantize); },
                [&](const convert::Relayout& step) {
                  for (const convert::RelayoutJob& job : std::span(step.jobs).first(step.count)) {
                    const auto copy = job.scales ? Preparations::kRepackScales : Preparations::kRepack;
                    first.add(job.side, job.piece == convert::Piece::all ? copy : Preparations::kSplit);
                  }
                },
                [&](const Gemm& step) { last = {name_of(step), reason_for(step)}; },
                [&](const stream::Gemm& step) {
                  last = {name_of(step), "the rows are so few that reading the weights takes all the time"};
                },
                [&](const light::Gemm& step) {
                  last = {name_of(step), "the lowest estimate: one launch, which reads the operands where they lie"};
                  group_splits = step.shape.splits.value();
                },
                [&](const Repack& step) { repack = step; },
                [&](const SetUpGroups& step) {
                  if (repack.jobs[0].chunks > 0) first.add(convert::Side::a, Preparations::kRepack);
                  if (repack.jobs[1].chunks > 0) first.add(convert::Side::b, Preparations::kRepack);
                  last = {"none", "there are no groups"};
                  group_splits = step.problem.groups.splits;
                },
                [&](const GroupedGemm& step) {
                  if (kKernels[step.kernel].needs_tma()) {
                    last = {name_of(step), "every group is 16-byte aligned; each gets the tile width that fits it"};
                  } else if (kKernels[step.kernel].sm120()) {
                    last = {name_of(step), "the operands are 16-byte aligned, and the tile suits the mean group"};
                  } else if (last.kernel == "none") {
                    last = {name_of(step), "no faster kernel on this GPU reads these operands"};
                  } else {
                    last = {last.kernel + " + " + name_of(step),
                            "a group may be unaligned, so the device sends each to the kernel that can read it"};
                  }
                },
                [](const auto& /*step*/) {}});
  if (group_splits > 1) last.kernel += text(" split-k ", group_splits);
  return {
      first.names() + last.kernel,
      first.reasons() + last.reason + (plan.short_of_workspace ? "; more workspace would allow a faster plan" : "")};
}

std::string list_steps(const Plan& plan) {
  const auto in_blocks = [](const std::string& name, std::int64_t blocks) {
    return text(name, " in ", blocks, " blocks");
  };
  const Overloads line_of{
      [&](const Repack& step) { return in_blocks("repack", step.blocks); },
      [&](const Permute& step) { return in_blocks("permute", step.blocks); },
      [&](const DecodeFp4& step) { return in_blocks("decode", step.blocks); },
      [&](const Gemm& step) {
        return in_blocks(name_of(step), step.choice.clusters * step.choice.tiling.cluster.size());
      },
      [&](const Reduce& step) { return in_blocks("reduce", step.blocks); },
      [&](const stream::Gemm& step) { return in_blocks(name_of(step), step.shape.blocks() * step.shape.dense_bands); },
      [&](const stream::Reduce& step) { return in_blocks("reduce", step.blocks); },
      [&](const light::Gemm& step) { return in_blocks(name_of(step), step.blocks); },
      [](const Upload& step) { return text("upload ", step.words, " words"); },
      [&](const SetUpGroups& step) { return in_blocks("set up groups", step.table_blocks + step.prefetch.tiles); },
      [&](const GroupedGemm& step) {
        const KernelRow& row = kKernels[step.kernel];
        const bool gathers = row.gathers_rows() || row.gathers_k();
        const std::string fused =
            text(gathers ? " gathering" : (step.gate.present() ? " gated" : ""),
                 step.gate.quantizes() ? " quantising" : "", row.differentiates() ? " differentiating" : "");
        return in_blocks(name_of(step) + fused + (step.cluster > 1 ? " cluster 2x1" : ""), step.blocks);
      },
      [&](const convert::Relayout& step) { return in_blocks("relayout", step.blocks); },
      [&](const convert::Clear& step) { return in_blocks("clear", step.blocks); },
      [&](const convert::Quantize& step) {
        return in_blocks(step.job.pass == convert::Pass::measure ? "measure" : "quantise", step.blocks);
      },
      [&](const convert::QuantizeBoth& step) {
        const bool both = step.forms[0].wanted && step.forms[1].wanted;
        return in_blocks(
            text(step.pass == convert::Pass::measure ? "measure" : "quantise", both ? " both" : " squares"),
            step.blocks);
      },
      [&](const convert::QuantizeRows& step) {
        return in_blocks(step.rounds ? "round rows" : "quantise rows", step.blocks);
      },
      [&](const convert::QuantizeInt4& step) { return in_blocks("quantise", step.blocks); },
      [&](const convert::Dequantize& step) { return in_blocks("dequantise", step.blocks); },
      [&](const convert::ScaleAlphas& step) { return in_blocks("scale alphas", step.blocks); },
      [&](const moe::SortBySpans& step) { return in_blocks("sort", step.span_blocks); },
      [&](const moe::ByWarps<moe::Gather>& step) {
        if (step.job.padded_rows.present()) return in_blocks("gather", step.blocks);
        return in_blocks(step.job.routing.by_experts() ? "sort by experts" : "list tokens", step.blocks);
      },
      [&](const moe::ByWarps<moe::ApplyGate>& step) { return in_blocks("gate", step.blocks); },
      [&](const moe::ByWarps<moe::GateBackward>& step) {
        return in_blocks(step.job.dots.parts > 0 ? "add dots" : "gate backward", step.blocks);
      },
      [&](const moe::ByWarps<moe::Combine>& step) { return in_blocks("combine", step.blocks); },
      [](const HostProduct& /*step*/) { return text("multiply on the CPU"); },
      [](const HostConversion& step) {
        return text(step.conversion.to_values ? "dequantise" : "quantise", " on the CPU");
      }};
  std::string lines;
  plan.steps.for_each([&](const auto& step) { lines += line_of(step) + '\n'; });
  return lines;
}

}  // namespace plumb::detail
