#include "plan/conversions.hpp"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "plan/halves.hpp"
#include "plan/planner.hpp"
#include "problem/refuse.hpp"

namespace plumb::detail::convert {
namespace {

constexpr int kWideFold = 2;        // 512 of K: a row's FP4 scales fill a sector.
constexpr int kEnoughTiles = 1600;  // With fewer, tiles are made lower or get more threads, so that the last end soon.
constexpr int kFewestLines = kFewestThreads / kRunsPerLine;
constexpr int kMostParts = 256;  // Reading more maxima than this costs more than a launch that clears one.

int fold_to_hold(std::int64_t k) {
  return std::bit_width(static_cast<std::uint64_t>(std::max<std::int64_t>(k, 1) - 1) / kLineLength);
}

Grid folded_grid(std::int64_t batch, std::int64_t rows, std::int64_t k, const Offsets& offsets, int fold,
                 int fewest_lines) {
  Grid grid{.rows = rows, .k = k, .offsets = offsets, .fold = fold};
  const std::int64_t across =
      grid.split() ? k / kLineLength + offsets.count + 1 : std::max<std::int64_t>(1, ceil_div(k, kLineLength << fold));
  const auto down = [&] { return std::max<std::int64_t>(1, ceil_div(rows, grid.lines >> fold)); };
  const auto tiles = [&] {
    return static_cast<double>(batch) * static_cast<double>(down()) * static_cast<double>(across);
  };
  while (grid.lines > fewest_lines && tiles() < kEnoughTiles) grid.lines /= 2;
  if (tiles() > 0x1p30) {
    refuse<PLUMB_UNSUPPORTED>("an operand of shape [", batch, ", ", rows, ", ", k,
                              "] has more than 2^30 tiles, which is more than one conversion takes");
  }
  if (tiles() < kEnoughTiles && grid.lines > kFewestLines) grid.threads = kMostThreads;
  if (batch == 0) return grid;
  grid.across = Divisor(static_cast<int>(across));
  grid.down = Divisor(static_cast<int>(down()));
  grid.tiles = static_cast<int>(tiles());
  return grid;
}

QuantizePlan plan_quantize(const Conversion& conversion) {
  const Scaling& scaling = conversion.scaling;
  const Format format = scaling.format;
  const std::int64_t batch = conversion.batch;
  QuantizePlan plan{.source = source_of(conversion.values, batch, conversion.rows, conversion.k)};
  const std::int64_t rows = scaling.tiled ? round_up<kTileLines>(conversion.rows).value() : conversion.rows;
  plan.grid =
      grid_of(batch, rows, conversion.k, conversion.offsets, !plan.source.crosswise() && format != Format::fp8_128x128);
  plan.grid.rows = conversion.rows;

  if (format == Format::fp8_128x128) plan.largest = Largest::in_tile;
  if (format == Format::fp8_row) {
    const int fold = fold_to_hold(conversion.k);
    if (!plan.grid.split() && fold <= (plan.source.crosswise() ? 0 : kTileShift)) {
      plan.largest = Largest::in_tile;
      if (fold > 0) plan.grid = folded_grid(batch, rows, conversion.k, {}, fold, std::max(kFewestLines, 1 << fold));
    } else {
      plan.largest = Largest::by_row;
      plan.clears = true;
      plan.maxima = 2 * batch * rows;
    }
  }
  const bool finds_global = format == Format::nvfp4 && scaling.global.present() && !conversion.given_global;
  if (batch > 0 && (format == Format::fp8_tensor || finds_global)) {
    plan.largest = Largest::by_matrix;
    plan.whole_batch = finds_global && scaling.global.batch_stride == 0;
    const std::int64_t results = plan.whole_batch ? 1 : batch;
    plan.clears = plan.grid.tiles / results > kMostParts;
    plan.parts = plan.clears ? 1 : static_cast<int>(plan.grid.tiles / results);
    plan.maxima = results * plan.parts;
  }
  return plan;
}

/// Only blocks that wait for their band lead, since they have too few loads in flight. Others would lose by it.
TilePrefetch plan_prefetch(const QuantizePlan& plan, bool waits_for_band) {
  constexpr int kFirstBytes = 16'000'000;
  constexpr int kLeadBytes = 3'300'000;
  if (!plan.source.pitch || plan.grid.split()) return {};
  const int tile_bytes = plan.grid.lines * kLineLength * plan.source.lines.element_bytes;
  return {kFirstBytes / tile_bytes, waits_for_band ? kLeadBytes / tile_bytes : 0};
}

/// False if the conversion is not of that kernel's kind.
bool add_quantize_rows(Planner& planner, const Conversion& conversion, Side side, bool rounds = false) {
  const std::int64_t rows = conversion.rows, k = conversion.k;
  const Scaling& scaling = conversion.scaling;
  const bool by_row = scaling.format == Format::fp8_row;
  const auto values = aligned_rows<Half>(conversion.values);
  const auto codes = aligned_rows<Byte>(conversion.codes);
  const bool plain = conversion.batch == 1 && conversion.offsets.count == kUnsplit && scaling.first_row == 0;
  const bool types = size_of(conversion.values.type) == 2 && scaling.scales.type == DType::f32;
  if ((!by_row && scaling.format != Format::fp8_1x128) || !values || !codes || !plain || !types) return false;
  if (k % kRunLength != 0 || k > kRunLength * QuantizeRows::kMostRuns * QuantizeRows::kMostThreads || rows > 1 << 30)
    return false;

  constexpr std::int64_t kFewValues = 1 << 23;  // Their time is latency, which threads of one run each shorten.
  const bool few = rounds || rows * k <= kFewValues;
  const int runs = few && k <= kRunLength * QuantizeRows::kMostThreads ? 1 : QuantizeRows::kMostRuns;
  const int bits =
      std::bit_width(static_cast<unsigned>(std::max<std::int64_t>(ceil_div(k, kRunLength * runs), kRunsPerLine) - 1));
  const int threads = std::max(128, 1 << bits);
  const auto blocks = static_cast<int>(ceil_div(rows, threads >> bits));
  if (planner.blocks_for(blocks) < blocks || (rounds && runs > 1)) return false;
  planner.add(QuantizeRows{*values,
                           *codes,
                           scaling.scales,
                           {static_cast<int>(rows), static_cast<int>(k), bits, by_row},
                           conversion.values.type,
                           conversion.codes.type,
                           runs,
                           threads,
                           blocks,
                           side,
                           rounds});
  return true;
}

std::optional<QuantizeBoth::Form> as_form(const Conversion* conversion, std::int64_t rows) {
  if (rows > 1 << 30) return {};
  if (conversion == nullptr) return QuantizeBoth::Form{.rows = static_cast<int>(rows), .wanted = false};
  const Scaling& scaling = conversion->scaling;
  const auto codes = aligned_rows<Byte>(conversion->codes);
  const bool plain = conversion->batch == 1 && conversion->offsets.count == kUnsplit && scaling.first_row == 0;
  if (!codes || !plain || conversion->codes.type != DType::e4m3 || scaling.scales.type != DType::f32) return {};
  return QuantizeBoth::Form{*codes, scaling.scales, {}, static_cast<int>(rows)};
}

/// False if the forms are not of that kernel's kind. One of them may be null. Scales for whole rows and columns need
/// one read to measure them, and another to write the codes.
bool add_quantize_both(Planner& planner, const Conversion* straight, const Conversion* transposed) {
  const Conversion& given = straight != nullptr ? *straight : *transposed;
  const Format format = given.scaling.format;
  const auto values = aligned_rows<Half>(straight != nullptr ? given.values : given.values.transposed());
  const auto [rows, k] = straight != nullptr ? std::pair(given.rows, given.k) : std::pair(given.k, given.rows);
  const auto first = as_form(straight, rows), second = as_form(transposed, k);
  if (!values || !first || !second || size_of(given.values.type) != 2) return false;
  if (!is_fp8(format) || format == Format::fp8_tensor ||
      (transposed != nullptr && transposed->scaling.format != format))
    return false;
  const std::int64_t across = ceil_div(k, kTileLines), tiles = across * ceil_div(rows, kTileLines);
  if (rows % QuantizeBoth::kThreadRows != 0 || k % QuantizeBoth::kThreadCols != 0 || planner.blocks_for(tiles) < tiles)
    return false;

  QuantizeBoth step{*values,
                    {*first, *second},
                    Divisor(static_cast<int>(across)),
                    Pass::both,
                    given.values.type,
                    static_cast<int>(tiles),
                    format == Format::fp8_128x128,
                    format == Format::fp8_1x128 ? planner.sms() : 0};  // The other formats lose by a lead.
  if (format == Format::fp8_row) {
    const std::int64_t count = rows + k;
    step.forms[0].maxima = planner.memory.take<std::uint32_t>(count);
    step.forms[1].maxima = step.forms[0].maxima + rows / 4 * Constant<4>{};
    planner.add(Clear{step.forms[0].maxima, count, planner.blocks_for(ceil_div(count, kMostThreads))});
    step.pass = Pass::measure;
    planner.add(step);
    step.pass = Pass::write;
  }
  planner.add(step);
  return true;
}

void add_quantize(Planner& planner, const Conversion& conversion, Side side) {
  if (!conversion.empty() && add_quantize_rows(planner, conversion, side)) return;
  const bool squares = conversion.scaling.format == Format::fp8_128x128 && !conversion.empty() && side == Side::none;
  if (squares && (add_quantize_both(planner, &conversion, nullptr) || add_quantize_both(planner, nullptr, &conversion)))
    return;
  const QuantizePlan plan = plan_quantize(conversion);
  const Maxima maxima = planner.memory.take<std::uint32_t>(plan.maxima);
  const bool spread = side != Side::none && plan.grid.split();
  const auto add = [&](Pass pass, TilePrefetch prefetch) {
    planner.add(Quantize{{plan, conversion.codes, conversion.scaling, maxima, conversion.rounding, spread, pass},
                         prefetch,
                         conversion.values.type,
                         planner.blocks_for(plan.grid.tiles),
                         side});
  };
  if (plan.clears) planner.add(Clear{maxima, plan.maxima, planner.blocks_for(ceil_div(plan.maxima, kMostThreads))});
  const bool once = plan.reads_once(planner.sms());
  const TilePrefetch prefetch = plan_prefetch(plan, once);
  if (once || plan.maxima == 0) return add(once ? Pass::both : Pass::write, prefetch);
  add(Pass::measure, prefetch);
  add(Pass::write, {});
}

void add_quantize_int4(Planner& planner, const Conversion& conversion) {
  constexpr int kMostBlocks = 1 << 20;
  const std::int64_t groups = conversion.scaling.columns(conversion.k);
  const std::int64_t blocks = ceil_div(conversion.batch * conversion.rows * groups, QuantizeInt4::kWarps);
  planner.add(QuantizeInt4{conversion.values, conversion.codes, conversion.scaling, conversion.batch, conversion.rows,
                           static_cast<int>(groups), static_cast<int>(conversion.k / groups),
                           planner.blocks_for(blocks, kMostBlocks)});
}

void add_dequantize(Planner& planner, const Conversion& conversion, Side side) {
  const Operand& values = conversion.values;
  const bool by_rows = magnitude(values.col_stride) <= magnitude(values.row_stride) || values.row_stride == 0;
  const Grid grid = grid_of(conversion.batch, conversion.rows, conversion.k, conversion.offsets, by_rows);
  planner.add(Dequantize{{grid, values, conversion.codes, conversion.scaling, conversion.coarse_global},
                         planner.blocks_for(grid.tiles),
                         side});
}

}  // namespace

Source source_of(const Operand& operand, std::int64_t batch, std::int64_t rows, std::int64_t k) {
  const Lines lines = lines_of(operand, batch, rows, k);
  if (lines.step != 1 || lines.pitch < 0 || lines.pitch >= 1 << 30) return {lines};
  return {lines, as_multiple<16>(static_cast<std::uint32_t>(lines.pitch * lines.element_bytes))};
}

Grid grid_of(std::int64_t batch, std::int64_t rows, std::int64_t k, const Offsets& offsets, bool free_shape) {
  const int fold = free_shape && offsets.count < 0 ? std::min(kWideFold, fold_to_hold(k)) : 0;
  return folded_grid(batch, rows, k, offsets, fold, free_shape ? kFewestLines : kTileLines);
}

}  // namespace plumb::detail::convert

namespace plumb::detail {

void require_gpu_format(Format format) {
  if (!is_in(format, kGpuFormats))
    refuse<PLUMB_UNSUPPORTED>("an operand is ", row_of(format).name,
                              ", for which Plumb has no GPU kernel; use PLUMB_HOST");
}

void add_conversion(Planner& planner, const Conversion& conversion, convert::Side side) {
  if (has_halves(conversion.scaling)) {
    for (const int half : {0, 1}) {
      Conversion part = conversion;
      part.rows /= 2;
      for (Operand* x : {&part.values, &part.codes}) x->address = x->address_of(0, half * part.rows, 0);
      part.scaling = half_of(conversion.scaling, half, part.rows);
      add_conversion(planner, part, side);
    }
    return;
  }
  if (planner.target.arch == Arch::host) return planner.add(HostConversion{{}, conversion});
  require_gpu_format(conversion.scaling.format);
  if (conversion.to_values) return convert::add_dequantize(planner, conversion, side);
  if (conversion.scaling.format == Format::int4) return convert::add_quantize_int4(planner, conversion);
  convert::add_quantize(planner, conversion, side);
}

bool add_rounding_to_fp8(Planner& planner, const Operand& values, const Operand& to, std::int64_t rows,
                         std::int64_t k) {
  const Conversion conversion{.rows = rows,
                              .k = k,
                              .values = values,
                              .codes = {to.address, 0, to.row_stride * size_of(to.type), to.col_stride, DType::e4m3},
                              .scaling = {.scales = {.type = DType::f32}, .format = Format::fp8_row}};
  return planner.target.arch != Arch::host && !conversion.empty() &&
         convert::add_quantize_rows(planner, conversion, convert::Side::none, true);
}

void add_relayout(Planner& planner, convert::Relayout step) {
  std::int64_t tiles = 0;
  for (int index = 0; index < step.count; ++index) {
    step.jobs[index].grid.threads = convert::kFewestThreads;
    tiles += step.jobs[index].grid.tiles;
  }
  step.blocks = planner.blocks_for(tiles);
  planner.add(step);
}

Plan plan(const Conversion& conversion, const Target& target, Workspace workspace) {
  Plan result;
  Planner planner(result, target, conversion.options, workspace);
  if (!conversion.empty()) add_conversion(planner, conversion);
  return result;
}

Plan plan(const BothForms& both, const Target& target, Workspace workspace) {
  Plan result;
  Planner planner(result, target, both.options, workspace);
  if (both.straight.empty()) return result;
  if (target.arch != Arch::host && (convert::add_quantize_both(planner, &both.straight, &both.transposed) ||
                                    convert::add_quantize_both(planner, &both.transposed, &both.straight)))
    return result;
  add_conversion(planner, both.straight);
  add_conversion(planner, both.transposed);
  return result;
}

}  // namespace plumb::detail
