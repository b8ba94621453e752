// The copies that give unquantised operands aligned lines, or another order along K.
#include "plan/planner.hpp"
#include "steps/group_tiling.hpp"

namespace plumb::detail {
namespace {

constexpr int kMostBlocks = 1 << 16;  // Keeps a stride past the last chunk within 32 bits.

/// Takes the memory for a copy, and points `lines` to it.
Ptr<std::byte, Space::global, 16> take_copy(Planner& planner, Lines& lines) {
  const auto to = planner.memory.take<std::byte>(round_up<128>(bytes_of_copy(aligned_copy(lines))).value());
  lines = aligned_copy(lines, to.address());
  if (lines.batch == 1) lines.batch_stride = 0;
  return to;
}

RepackJob repack_job(Planner& planner, Lines* lines) {
  if (lines == nullptr) return {};
  const Lines from = *lines;
  const auto to = take_copy(planner, *lines);
  const auto chunks_per_line = static_cast<int>(lines->pitch * lines->element_bytes / 16);
  const int chunks = static_cast<int>(lines->batch * lines->count) * chunks_per_line;
  return {from, to, Divisor(chunks_per_line), Divisor(static_cast<int>(lines->count)), chunks};
}

/// Whether a copy of the lines would be aligned in every group, and the original in none. `divided` if offsets run
/// along the operand's own M or N.
bool worth_copying(const Problem& problem, const Lines& lines, bool divided) {
  if (fit_of(lines) == Fit::aligned || lines.step != 1 || bytes_of_copy(aligned_copy(lines)) > Repack::kMostBytes)
    return false;
  if (problem.groups.grouping == Grouping::split_k) return lines.major == Major::mn;
  if (divided) return lines.major == Major::k;
  // With so few rows, most weights are never read.
  return !problem.groups.has_tail() || 2 * problem.axis() >= lines.batch;
}

/// False, with nothing added, if copies would not help or the workspace lacks the room.
bool add_grouped_copies(Planner& planner, Problem problem) {
  const Grouping grouping = problem.groups.grouping;
  Lines a = lines_of_a(problem), b = lines_of_b(problem);
  const bool copies_a = worth_copying(problem, a, grouping == Grouping::split_m);
  const bool copies_b = worth_copying(problem, b, grouping == Grouping::split_n);
  if ((!copies_a && fit_of(a) != Fit::aligned) || (!copies_b && fit_of(b) != Fit::aligned) || !(copies_a || copies_b))
    return false;
  return planner.try_to([&] {
    add_repack(planner, copies_a ? &a : nullptr, copies_b ? &b : nullptr);
    if (copies_a) problem.a = operand_of(a, problem.a.type);
    if (copies_b) problem.b = operand_of(b, problem.b.type).transposed();
    if (!add_grouped_in_place(planner, problem)) return false;
    if (!planner.fits()) planner.note_short_of_workspace();
    return planner.fits();
  });
}

}  // namespace

bool add_grouped(Planner& planner, const Problem& problem) {
  const bool plain = !problem.quantized() && !problem.groups.is_list() && problem.groups.picks == 0;
  const bool may_copy = plain && !problem.empty() && problem.k > 0;
  return (may_copy && add_grouped_copies(planner, problem)) || add_grouped_in_place(planner, problem);
}

void add_repack(Planner& planner, Lines* a, Lines* b) {
  Repack step{{repack_job(planner, a), repack_job(planner, b)}, (a != nullptr ? a : b)->element_bytes, 0};
  for (const RepackJob& job : step.jobs)
    step.blocks += ceil_div(job.chunks, Repack::kThreads * Repack::kChunksPerThread);
  step.blocks = planner.blocks_for(step.blocks, kMostBlocks);
  planner.add(step);
}

void add_permute(Planner& planner, Lines& lines, int run, Permute::Picks picks) {
  const Lines from = lines;
  lines.length = ceil_div(from.length, run) * run;
  take_copy(planner, lines);
  const auto padded_chunks = static_cast<int>(lines.length / 8), count = static_cast<int>(lines.count);
  const int segments_per_line = ceil_div(padded_chunks, Permute::kSegmentChunks);
  const int segments = static_cast<int>(lines.batch) * count * segments_per_line;
  planner.add(Permute{.from = aligned_lines<Half>(from).value(),
                      .to = aligned_lines<Half>(lines).value(),
                      .picks = picks,
                      .chunks = static_cast<int>(from.length / 8),
                      .padded_chunks = padded_chunks,
                      .run = run,
                      .segments_per_line = Divisor(segments_per_line),
                      .lines_per_matrix = Divisor(count),
                      .segments = segments,
                      .blocks = planner.blocks_for(ceil_div(segments, Permute::kWarps), kMostBlocks)});
}

}  // namespace plumb::detail
