// Which kernels a grouped product takes, from what the host can see of it.
#include <algorithm>
#include <utility>

#include "plan/group_cost.hpp"
#include "plan/routes.hpp"
#include "plan/tuning.hpp"

namespace plumb::detail {
namespace {

Set kind_of(const Problem& problem, bool differentiates) {
  const bool gathers = problem.groups.picks != 0;
  if (differentiates) return gathers ? kGatheringGateGradient : kGateGradient;
  if (gathers && problem.groups.grouping == Grouping::split_k)
    return has_column_major_output(problem) ? kGatheringKByColumns : kGatheringK;
  if (gathers) return kGathering;
  return problem.gate.present() ? kGated : kGroups;
}

/// Tells whether a row of the kernel table can take this product.
auto serving(const Problem& problem, const Target& target, bool differentiates = false) {
  const WeightScales scales = is_4_bit(problem.a_scaling.format)
                                  ? weight_scales_of(problem.a_scaling, problem.batch, problem.m, problem.k)
                                  : weight_scales_of(problem.b_scaling, problem.batch, problem.n, problem.k);
  const Set kind = kind_of(problem, differentiates);
  const bool rows_along_k = problem.groups.grouping == Grouping::split_m && problem.a.col_stride == 1;
  return [arch = target.arch, reads = reads_of(problem), kind, scales, rows_along_k](const KernelRow& row) {
    return row.serves(arch, reads, kind) && row.suits(scales) && (rows_along_k || row.unit != Unit::grouped_narrow);
  };
}

/// The 32-bit kernels come in two widths. A list's groups could have any size.
int float_kernel(const Problem& problem, const Target& target) {
  const int wide =
      find_kernel([serves = serving(problem, target)](const KernelRow& row) { return serves(row) && row.wgmma(); });
  if (wide == kNoKernel || problem.groups.is_list() || problem.empty()) return wide;
  return GroupCosts(problem, target).fastest_tile(problem.groups.splits).kernel;
}

/// In a split of K, narrower tiles than the 16-bit kernel's own give more blocks work.
int widest_tile(const Problem& problem, const KernelRow& row, const Target& target) {
  const bool narrows = problem.groups.grouping == Grouping::split_k && row.loop == Loop::wgmma && row.runs == kGroups;
  return narrows && !problem.empty() ? GroupCosts(problem, target).fastest_tile(problem.groups.splits).widest
                                     : row.tile_n;
}

/// Whether it is a 16-bit kernel with more stages than the widest, in whose tile most groups fit. Four stages hold too
/// few weights to keep memory busy.
bool holds_mean_group(const Problem& problem, const KernelRow& row) {
  constexpr int kSpareRows = 24;
  return row.unit == Unit::grouped_narrow && has_few_rows_in_groups(problem, row.tile_n - kSpareRows);
}

/// The operand beside 4-bit weights.
Lines activations_of(const Problem& problem) {
  return is_4_bit(problem.a_scaling.format) ? lines_of_b(problem) : lines_of_a(problem);
}

/// A group that outgrows its tile decodes the weights twice, but a narrower tile's steps cost less.
int decoding_tile(const Problem& problem, int for_many_rows) {
  if (has_few_rows_in_groups(problem, 48)) return kNarrowGroupTile;
  return problem.groups.has_tail() && has_few_rows_in_groups(problem, 112) ? 2 * kNarrowGroupTile : for_many_rows;
}

/// Two blocks on an SM hide each other's waits, if both have tiles and few groups outgrow theirs. Under sm_limit they
/// would spread over twice the SMs.
bool suits_half_sms(const Planner& planner, Problem problem) {
  constexpr int kMostMeanRows = 36, kLeastTilesForSm = 4;
  problem.groups.picks = 0;  // A Permute step would follow them.
  if (problem.options.sm_limit != 0 || !problem.groups.has_tail() || !has_few_rows_in_groups(problem, kMostMeanRows))
    return false;
  const auto serves = serving(problem, planner.target);
  const std::int64_t tiles = std::min(problem.batch, problem.axis()) *
                             ceil_div(is_4_bit(problem.a_scaling.format) ? problem.m : problem.n, kGroupTileM);
  return tiles >= kLeastTilesForSm * planner.sms() &&
         find_kernel([&](const KernelRow& row) { return serves(row) && row.blocks_per_sm() > 1; }) != kNoKernel;
}

/// The tile in which Hopper multiplies 4-bit weights by a permuted copy of the rows, or 0 if the copy would not pay. It
/// rounds differently, so batch_invariant rules it out.
int permuted_tile(const Planner& planner, const Problem& problem) {
  const Target& target = planner.target;
  const bool decodes = is_in(reads_of(problem), set_of(Reads::fp4_by_halves, Reads::int4_by_halves));
  if (!decodes || !target.has_wgmma() || problem.options.batch_invariant || problem.empty()) return 0;
  const Lines rows = activations_of(problem);
  const std::int64_t bytes = bytes_of_copy(aligned_copy(rows));
  if (bytes > Repack::kMostBytes / 2 || problem.k % 8 != 0) return 0;
  if (const int forced = target.forced.kernel; forced != kNoKernel)
    return kKernels[forced].reads_permuted() && target.forced.permutes ? kKernels[forced].tile_n : 0;

  constexpr int kLongestKOnHalfSms = 4096;  // Past it there is little to hide, and more stages are faster.
  if (suits_half_sms(planner, problem)) return problem.k <= kLongestKOnHalfSms ? kHalfSmTile : kNarrowGroupTile;
  const int tile = decoding_tile(problem, 0);
  const std::int64_t groups = problem.groups.has_tail() ? std::min(problem.batch, rows.count) : problem.batch;
  const double weights = 1.0 * groups * (is_4_bit(problem.a_scaling.format) ? problem.m : problem.n) * problem.k;
  // Without the copy, the wider tile's groups would be decoded twice.
  const CostModel& costs = *target.costs;
  const double saved_cycles =
      weights / 1024 * (1.0 * tile / kNarrowGroupTile * costs.decode_fp4 - costs.decode_permuted);
  const double copying = costs.permute_without_room + static_cast<double>(bytes) / costs.permuted_bytes;
  return saved_cycles / planner.sms() / costs.cycles > copying ? tile : 0;
}

/// The width of a quantised product's tile, or 0 if the usual rule will do.
int preferred_tile(const Planner& planner, const Problem& problem) {
  constexpr int kLongestK = 384;  // Past it, FP8's tiles are long enough for one block to keep memory busy.
  if (problem.w4a8()) return decoding_tile(problem, kWidestW4a8Tile);
  const bool short_fp8 = reads_of(problem) == Reads::fp8_by_fp8 && problem.k <= kLongestK;
  return short_fp8 && suits_half_sms(planner, problem) ? kHalfSmTile : 0;
}

/// For the groups that TMA can read.
int tma_kernel(const Planner& planner, const Problem& problem, bool differentiates = false, int permuted_tile = 0) {
  const Target& target = planner.target;
  // A group's rows may decide between the two kernels, which round differently in FP8 and in 32 bits.
  const bool differs = problem.a.type == DType::f32 || (problem.groups.is_list() && problem.quantized());
  if (differs && problem.options.batch_invariant) return kNoKernel;
  if (target.arch == Arch::sm100 && !target.runs_pairs(problem.options)) return kNoKernel;
  const auto serves = serving(problem, target, differentiates);
  if (const int forced = target.forced.kernel; forced != kNoKernel) {
    if (!kKernels[forced].needs_tma()) return kNoKernel;
    const KernelRow& row = kKernels[forced];
    if (serves(row) && (permuted_tile > 0 || !row.needs_permuted())) return forced;
  }
  if (problem.a.type == DType::f32) return differentiates ? kNoKernel : float_kernel(problem, target);
  if (const int narrow =
          find_kernel([&](const KernelRow& row) { return serves(row) && holds_mean_group(problem, row); });
      narrow != kNoKernel)
    return narrow;
  const int width = permuted_tile > 0 ? permuted_tile : preferred_tile(planner, problem);
  if (width > 0)
    return find_kernel([&](const KernelRow& row) { return serves(row) && row.wgmma() && row.tile_n == width; });
  const bool narrow = problem.quantized() && has_narrow_groups(problem);
  return find_kernel([&](const KernelRow& row) {
    return serves(row) && row.needs_tma() && (row.tile_n <= kNarrowGroupTile) == narrow;
  });
}

/// SM120's kernel has one map for each whole operand, so offsets may move only along its lines' index.
int sm120_kernel(const Problem& problem, const Target& target) {
  const Grouping grouping = problem.groups.grouping;
  if (target.arch != Arch::sm120 || !is_in(grouping, kByRowsOrColumns) || problem.empty() || problem.k == 0)
    return kNoKernel;
  const Lines rows = grouping == Grouping::split_n ? lines_of_b(problem) : lines_of_a(problem);
  if (!tma_can_read(problem) || rows.major != Major::k) return kNoKernel;
  const bool narrow = has_narrow_groups(problem);
  return find_kernel([&](const KernelRow& row) {
    return row.sm120() && row.serves(target.arch, reads_of(problem), kGroups) &&
           (row.tile_n < kPortableGroupTileN) == narrow;
  });
}

int other_kernel(const Problem& problem, const Target& target) {
  const int own = sm120_kernel(problem, target);
  const auto can_run = [&, serves = serving(problem, target)](const KernelRow& row) {
    return serves(row) && !row.needs_tma() && !row.streams() && (!row.sm120() || own != kNoKernel);
  };
  if (const int forced = target.forced.kernel; forced != kNoKernel && can_run(kKernels[forced])) return forced;
  if (own == kNoKernel) return find_kernel(can_run);
  if (!problem.gate.present()) return own;
  // It has no gate. A pass for that costs few rows next to nothing, and in FP8 the portable kernel rounds differently.
  return problem.quantized() || has_narrow_groups(problem) ? kNoKernel : find_kernel(can_run);
}

bool tma_takes_every_group(const Problem& problem, int least_k) {
  if (problem.groups.grouping != Grouping::host_list)
    return always_aligned(problem) && least_k <= (problem.groups.grouping == Grouping::split_k ? 0 : problem.k);
  return std::ranges::all_of(host_entries(problem), [&](const plumb_group& entry) {
    const Problem group = group_of(problem, entry);
    return group.empty() || (tma_can_read(group) && group.k >= least_k);
  });
}

/// A pair of blocks can share a group's rows. If they are few, that saves less than keeping in step costs. So it does
/// where FP8 rows meet 4-bit weights, whose decoding sets the pace.
bool worth_sharing_rows(const Problem& problem) {
  return !problem.w4a8() && (!problem.groups.has_tail() || problem.axis() > kWidestGroupTile * problem.batch);
}

bool fills_pairs(const Problem& problem) {
  return problem.quantized() || problem.groups.is_list() || !leaves_pairs_unfilled(problem);
}

GroupKernels kernels_for(const Planner& planner, const Problem& problem, int tma) {
  if (tma == kNoKernel) return {.banded = problem.gate.in_halves()};
  const KernelRow& row = kKernels[tma];
  const bool weights_as_b = has_weights_as_b(row);
  const int forced = planner.target.forced.cluster;
  const bool shares = row.paired() || (forced == 0 ? worth_sharing_rows(problem) && fills_pairs(problem) : forced == 2);
  const bool pairs = shares && !weights_as_b && !row.gathers_rows() && row.blocks_per_sm() == 1;
  return {true,
          pairs ? std::min(planner.sms(), 2) : 1,
          widest_tile(problem, row, planner.target),
          row.tile_k,
          weights_as_b,
          problem.gate.in_halves(),
          row.loop == Loop::wgmma_pieces ? kLeastKForPieces : 0,
          false,
          row.gathers_k()};
}

bool can_gate(const Problem& problem, GroupKernels kernels) {
  // Only the wide FP8 kernel's tile holds a whole block of results.
  if (problem.gate.quantizes() && (!kernels.weights_as_b || !kernels.takes_all || problem.n % 32 != 0)) return false;
  // A pass of the wide kernel has one scale for its 128 columns, so a band must not straddle two blocks.
  const bool splits_blocks = kernels.weights_as_b && kernels.banded &&
                             problem.b_scaling.format == Format::fp8_128x128 && problem.n / 2 % kFp8Block != 0;
  return suits_gate(problem) && !splits_blocks;
}

/// Hopper's 32-bit kernels have no gate, and are faster with a pass for it than the portable ones are without.
bool gate_bars_tensor_cores(const Planner& planner, Problem problem) {
  if (!problem.gate.present() || problem.a.type != DType::f32) return false;
  problem.gate = {};
  return tma_kernel(planner, problem) != kNoKernel;
}

Ptr<int, Space::global> indices_at(std::uintptr_t address) { return unsafe_assume<int, Space::global>(address); }

/// Nothing unless the kernel can follow `picks`, and is then faster than a copy of those rows and a product.
std::optional<IndexedK> rows_to_gather(const Problem& problem, const KernelRow& row) {
  const auto rows = ChunkRows::of(row.gathers_k() ? problem.b : problem.a, problem.axis());
  const std::int64_t length = row.gathers_k() ? problem.n : problem.k;
  if (!rows || problem.empty() || length == 0 || length % (row.gathers_k() ? 8 : row.tile_k) != 0) return std::nullopt;
  // A copy is made once. A gather is repeated for every tile of the weights, and no pair of blocks can share it.
  const std::int64_t most_columns = worth_sharing_rows(problem) ? 1280 : 4096;
  if (!row.gathers_k() && problem.n > most_columns) return std::nullopt;
  return IndexedK{{*rows, indices_at(problem.groups.picks)},
                  indices_at(problem.groups.data),
                  static_cast<int>(problem.axis()),
                  static_cast<int>(length / 8)};
}

WeightPrefetch plan_prefetch(const Planner& planner, const Problem& problem) {
  const Grouping grouping = problem.groups.grouping;
  if ((grouping != Grouping::split_m && grouping != Grouping::masked) || problem.empty() ||
      problem.options.sm_limit != 0)
    return {};
  constexpr int kMostRows = 32;  // In the mean group.
  const bool few_rows = problem.m <= (problem.groups.has_offsets() ? kMostRows * problem.batch : 2 * kMostRows);
  const Lines lines = lines_of_b(problem);
  const auto weights = aligned_lines<std::byte>(lines);
  if (!few_rows || lines.major != Major::k || fit_of(lines) != Fit::aligned || !weights) return {};
  // Each row may be in a group of its own, and there may be as few tiles as that.
  const std::int64_t groups = problem.groups.has_offsets() ? std::min(problem.m, problem.batch) : problem.batch;
  const std::int64_t tiles = std::min<std::int64_t>(planner.sms(), groups * ceil_div(problem.n, kGroupTileM));
  constexpr std::int64_t kBytes = 8'000'000;  // What memory can deliver meanwhile.
  const std::int64_t share = round_up<256>(kBytes / (tiles * kGroupTileM)).value();
  return {*weights, static_cast<int>(problem.n), static_cast<int>(std::min(share, lines.length * lines.element_bytes)),
          static_cast<int>(tiles)};
}

/// The workspace of aligned, unquantised groups. It depends on G alone, so all of it is taken for any grouping.
struct TableRoom {
  GroupTable table;
  Upload entries, scales;  ///< For a host list, without their sources.

  TableRoom(Memory& memory, std::int64_t count, int groups)
      : table{memory.take<TensorMapSlot>(2 * (count + 1)), memory.take<GroupRecord, 16>(count + 1),
              memory.take<GroupEntry, 16>(count + 1), groups},
        entries(for_list<plumb_group>(memory, count)),
        scales(for_list<plumb_group_scales>(memory, count)) {}

  template <class Entry>
  static Upload for_list(Memory& memory, std::int64_t count) {
    const std::int64_t words = count * std::int64_t{sizeof(Entry) / 8};
    return {nullptr, memory.take<std::uint64_t, 16>(words), words};
  }
};

/// Points `list` to its copy.
void upload(Planner& planner, Upload step, std::uintptr_t& list) {
  if (list == 0) return;
  step.from = raw_pointer(unsafe_assume<const std::uint64_t, Space::global>(list));
  planner.add(step);
  list = step.to.address();
}

/// The problem as the set-up kernel must see it. It maps only the activations, whose K is now padded.
Problem with_permuted_rows(Planner& planner, Problem problem, int run, std::uintptr_t picks) {
  Lines lines = activations_of(problem);
  add_permute(planner, lines, run, {indices_at(picks), indices_at(problem.groups.data) + (problem.batch - 1)});
  if (is_4_bit(problem.a_scaling.format)) {
    problem.b = operand_of(lines, problem.b.type).transposed();
  } else {
    problem.a = operand_of(lines, problem.a.type);
  }
  problem.k = lines.length;
  return problem;
}

GroupTable add_set_up(Planner& planner, const Problem& problem, GroupKernels kernels, bool writes_tail) {
  const int groups = static_cast<int>(problem.batch) + (writes_tail ? 1 : 0);
  const int blocks = std::min(planner.sms(), 1 + ceil_div(groups, SetUpGroups::kRolesPerBlock));
  const TableRoom room(planner.memory, problem.batch, groups);
  SetUpGroups step{.problem = problem,
                   .table = room.table,
                   .prefetch = kernels.hopper ? plan_prefetch(planner, problem) : WeightPrefetch{},
                   .kernels = kernels,
                   .table_blocks = blocks,
                   .groups_per_role = ceil_div(groups, std::max(1, blocks - 1) * SetUpGroups::kRolesPerBlock)};
  if (problem.groups.grouping == Grouping::host_list) {
    upload(planner, room.entries, step.problem.groups.data);
    upload(planner, room.scales, step.problem.groups.scales);
  }
  planner.add(step);
  return step.table;
}

bool add_kernels(Planner& planner, Problem problem, const GateGradient* gradient, int permuted_tile = 0) {
  const bool permuted = permuted_tile > 0;
  const std::uintptr_t permuted_picks = permuted ? std::exchange(problem.groups.picks, 0) : 0;
  if (gate_bars_tensor_cores(planner, problem)) return false;
  const int tma = tma_kernel(planner, problem, gradient != nullptr, permuted_tile);
  GroupKernels kernels = kernels_for(planner, problem, tma);
  const bool needs_other = tma == kNoKernel || !tma_takes_every_group(problem, kernels.least_k);
  const int other = needs_other && gradient == nullptr ? other_kernel(problem, planner.target) : kNoKernel;
  kernels.takes_all = !needs_other;
  if ((needs_other && other == kNoKernel) || (problem.gate.present() && !can_gate(problem, kernels))) return false;
  if (problem.groups.splits > 1 && (tma == kNoKernel || !tma_takes_every_group(problem, 0))) return false;
  if (tma == kNoKernel) kernels.widest = kKernels[other].tile_n;
  const auto picked = problem.groups.picks == 0 ? IndexedK{} : rows_to_gather(problem, kKernels[tma]);
  if (!picked) return false;

  const bool writes_tail = problem.groups.has_tail() && !problem.gate.present() && gradient == nullptr;
  const GroupTable table =
      add_set_up(planner, permuted ? with_permuted_rows(planner, problem, kernels.step_k, permuted_picks) : problem,
                 kernels, writes_tail);
  if (table.groups == 0) return true;
  const Grouping grouping = problem.groups.grouping;
  const bool keeps = keeps_sides(problem, grouping);
  const GemmInput a{lines_of_a(problem), problem.a.type, problem.a_scaling};
  const GemmInput b{lines_of_b(problem), problem.b.type, problem.b_scaling};
  // A K split is turned to write rows, which changes the operand that counts as the weights.
  const bool turned = grouping == Grouping::split_k && has_column_major_output(keeps ? problem.transposed() : problem);
  const Format weights = (keeps != turned ? a : b).scaling.format;
  const auto add = [&](int kernel, int cluster) {
    if (kernel == kNoKernel) return;
    const int per_sm = problem.options.sm_limit == 0 ? kKernels[kernel].blocks_per_sm() : 1;
    planner.add(GroupedGemm{
        kernel, planner.sms() / cluster * cluster * per_sm, cluster, table, keeps ? a : b, keeps ? b : a, problem.batch,
        kernels.weights_as_b ? stepwise_promotion({.format = weights}) : Promotion::by_element,
        kernels.widest < kWidestW4a8Tile ? Eviction::first : Eviction::normal, problem.gate, problem.output.d,
        problem.n, *picked, gradient != nullptr ? *gradient : GateGradient{}, permuted});
  };
  add(tma, kernels.cluster);
  add(other, 1);
  return true;
}

}  // namespace

bool suits_gate(const Problem& problem) {
  const Output& output = problem.output;
  const bool only_bias = !output.c.present() && output.bias.row_stride == 0 && output.activation == Activation::none;
  return problem.groups.grouping == Grouping::split_m && !is_4_bit(problem.a_scaling.format) && only_bias &&
         problem.n % 16 == 0 && aligned_rows<std::byte>(output.d) && !has_column_major_output(problem) &&
         aligned_rows<std::byte>(problem.gate.gated) &&
         (!problem.gate.in_halves() || lines_of_b(problem).major == Major::k);
}

void take_group_table(Planner& planner, const Problem& problem) {
  const TableRoom unused(planner.memory, problem.batch, 0);
}

bool prefers_narrow_tiles(const Planner& planner, const Problem& problem) {
  constexpr int kMostRowsToStream = 5;          // In the mean group.
  constexpr double kLeastWeightsForSm = 1.5e6;  // Fewer do not repay the set-up and the permuting.
  return problem.groups.grouping == Grouping::split_m && !has_few_rows_in_groups(problem, kMostRowsToStream) &&
         1.0 * problem.batch * problem.n * problem.k >= kLeastWeightsForSm * planner.sms() &&
         suits_half_sms(planner, problem) && permuted_tile(planner, problem) > 0;
}

bool permutes_rows(const Planner& planner, const Problem& problem) { return permuted_tile(planner, problem) > 0; }

bool add_streamed_groups(Planner& planner, const Problem& problem) {
  return has_few_rows_to_stream(problem) && planner.try_to([&] {
    take_group_table(planner, problem);
    const std::size_t bytes = planner.memory.bytes();
    return add_streamed(planner, problem) && planner.memory.bytes() == bytes;
  });
}

bool add_grouped_in_place(Planner& planner, const Problem& problem, const GateGradient* gradient) {
  const int tile = permuted_tile(planner, problem);
  if (tile == 0) return add_kernels(planner, problem, gradient);
  if (planner.try_to([&] { return add_kernels(planner, problem, gradient, tile) && planner.fits(); })) return true;
  if (!add_kernels(planner, problem, gradient)) return false;
  planner.note_short_of_workspace();
  return true;
}

}  // namespace plumb::detail
