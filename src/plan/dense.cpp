// A dense product is up to three steps: repack, multiply, reduce.
#include <algorithm>
#include <bit>
#include <optional>
#include <utility>
#include <vector>

#include "plan/pieces.hpp"
#include "plan/planner.hpp"
#include "plan/tuning.hpp"

namespace plumb::detail {
namespace {

/// fastest(), remembered: weighing every candidate costs the host more than the launch does.
const Candidate& remembered(const Profile& profile, std::size_t room) {
  struct Memo {
    Profile profile;
    std::size_t room;
    Candidate choice;
  };
  constexpr int kSlotBits = 7;
  thread_local std::vector<std::optional<Memo>> memos(1 << kSlotBits);
  std::uint64_t hash = room;
  for (const std::int64_t part :
       {profile.k, std::int64_t{profile.m}, std::int64_t{profile.n}, std::int64_t{profile.batch},
        static_cast<std::int64_t>(profile.reads), std::int64_t{profile.a.major == Major::k},
        std::int64_t{profile.b.major == Major::k}}) {
    hash = (std::rotl(hash, 31) ^ part) * 0x9E3779B97F4A7C15;
  }
  std::optional<Memo>& memo = memos[hash >> (64 - kSlotBits)];
  if (!memo || memo->profile != profile || memo->room != room) memo = Memo{profile, room, fastest(profile, room)};
  return memo->choice;
}

void add_piece(Planner& planner, const Problem& piece, const Profile& profile, const Candidate& choice) {
  const bool turns_output = choice.swap && !choice.writes_transposed();
  Gemm gemm{
      choice,
      {lines_of_a(piece), piece.a.type, piece.a_scaling},
      {lines_of_b(piece), piece.b.type, piece.b_scaling},
      {.result = turns_output ? piece.output.transposed() : piece.output, .transposed = choice.writes_transposed()},
      promotion_of(profile, choice),
      choice.swap ? piece.walk.swapped() : piece.walk};
  if (choice.swap) std::swap(gemm.a, gemm.b);
  const Needs needs(profile, choice);
  const auto source = [](bool wanted, Lines& lines) { return wanted ? &(lines = repack_source(lines)) : nullptr; };
  if (choice.repack_a || choice.repack_b)
    add_repack(planner, source(choice.repack_a, gemm.a.lines), source(choice.repack_b, gemm.b.lines));
  if (choice.permute_b) add_permute(planner, gemm.b.lines, choice.row().tile_k);
  const PartialShape shape = partial_shape(choice);
  gemm.outputs.partials = {planner.memory.take<float>(needs.partials / 4), widen(shape.rows) * shape.pitch,
                           shape.pitch};
  planner.add(gemm);
  if (choice.tiling.splits > 1) add_reduce(planner, choice.tiling, gemm.outputs, shape);
}

}  // namespace

void add_reduce(Planner& planner, const Tiling& tiling, const GemmOutputs& outputs, const PartialShape& shape) {
  const int quads_per_row = shape.pitch.value() / 4;
  const int quads = shape.slots / tiling.splits * shape.rows * quads_per_row;
  constexpr int kFewQuads = 64;  // Whose time is all latency.
  // Four splits are one round of loads for a lane.
  const int lanes =
      std::min(quads <= kFewQuads ? 32 : 8, static_cast<int>(std::bit_ceil<unsigned>(ceil_div(tiling.splits, 4))));
  planner.add(Reduce{tiling, outputs, Divisor(quads_per_row), Divisor(shape.rows * quads_per_row), quads, lanes,
                     planner.blocks_for(ceil_div(quads * lanes, Reduce::kThreads))});
}

double dense_time(const Problem& problem, const Target& target) {
  double microseconds = 0;
  for_each_piece(problem, [&](const Problem& piece) {
    microseconds += remembered(profile_of(piece, target), SIZE_MAX).microseconds;
  });
  return microseconds;
}

void add_dense(Planner& planner, const Problem& problem) {
  for_each_piece(problem, [&](const Problem& piece) {
    const Profile profile = profile_of(piece, planner.target);
    const Candidate* choice = &remembered(profile, SIZE_MAX);
    if (const std::size_t bytes = Needs(profile, *choice).total(); bytes > 0 && bytes > planner.room()) {
      planner.note_short_of_workspace();
      choice = &remembered(profile, planner.room());
    }
    planner.with_scratch([&] { add_piece(planner, piece, profile, *choice); });
  });
}

Plan plan(const Problem& problem, const Target& target, Workspace workspace, const Candidate& choice) {
  Plan result;
  Planner planner(result, target, problem.options, workspace);
  add_piece(planner, problem, profile_of(problem, target), choice);
  return result;
}

}  // namespace plumb::detail
