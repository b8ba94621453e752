// wgmma. Each warp computes its 16 rows when it issues the instruction, but the work counts as one piece, which is over
// once all four warps have issued it and one has waited.

#include "isa/decode.hpp"
#include "isa/matrix.hpp"

namespace plumb::sim {
namespace {

using Accumulator = WgmmaState::Accumulator;

Warpgroup& warpgroup_of(const Warp& warp) {
  if (warp.index / 4 >= warp.block.warpgroups.size()) fail(Fault::illegal, "the warp is in no whole warpgroup");
  return warp.block.warpgroups[warp.index / 4];
}

Epoch end_of_wgmma(const Warp& warp, std::uint32_t number) { return {warp.engine - warp.index % 4, 1, number}; }

/// The indices of an argument's registers among the accumulators.
std::vector<std::uint32_t> accumulators_in(const Decoder& decoder, std::size_t index) {
  std::vector<std::uint32_t> indices;
  for (const Term& term : decoder.listing().terms_of(decoder.argument(index))) {
    if (term.kind == Term::Kind::reg) indices.push_back(decoder.program().accumulator_of[term.value]);
  }
  return indices;
}

struct Wgmma {
  void operator()(Warp& warp, Lanes lanes) const {
    if (lanes != kAllLanes) fail(Fault::illegal, "it needs all 32 threads");
    const bool adds = (warp.predicate(scale_d) & 1) != 0;
    require_fence(warp);
    Warpgroup& group = warpgroup_of(warp);
    const std::uint32_t number = ++warp.wgmma.issued;
    for (const std::uint32_t index : tracked_d) warp.wgmma.accumulators[index] = {.written_by = number};

    const std::size_t position = number - group.issued_by_all - 1;
    if (position == group.steps.size()) group.steps.push_back(begin(warp, number));
    Warpgroup::Step& step = group.steps[position];
    Accessor reader(warp, lanes, kRead | kAsyncProxy, step.first.epoch.time);
    if (step.first.pc != warp.pc || step.descriptor != warp.get(b, 0)) {
      fail(Fault::illegal, "the warps of a warpgroup must issue the same wgmma, with the same B",
           warp.cluster.gpu.describe(step.first));
    }
    for (const Access& writer : step.writers)
      reader.require_after(writer, Space::shared, step.descriptor % 0x4000 * 16);

    const int depth = depth_of(format_a);
    TileA tile;
    if (held_a.empty()) {
      read_operand(reader, warp.block.rank, wgmma_operand(warp.get(a, 0), a_is_across, format_a),
                   static_cast<int>(warp.index % 4) * 16, 16, {tile.data(), 1, 16});
    } else {
      unpack_a(warp, held_a, format_a, tile);
      warp.wgmma.loads_consumed.push_back(warp.clock.tick());
    }
    for (int i = 0; negates && i < 16 * depth; ++i) tile[i] = -tile[i];
    for (std::size_t i = 0; i < d.size(); i += 4) {
      const std::span<const Value> sums = std::span(d).subspan(i, 4);
      multiply_tile(warp, tile, {&step.b[2 * i * depth], depth, 1}, depth, sums.first(adds ? 4 : 0), sums);
    }
    if (++step.warps < 4) return;
    group.steps.pop_front();
    ++group.issued_by_all;
  }

  /// By the warp that comes first.
  Warpgroup::Step begin(Warp& warp, std::uint32_t number) const {
    const int columns = 2 * static_cast<int>(d.size()), depth = depth_of(format_b);
    Accessor reader(warp, kAllLanes, kRead | kAsyncProxy,
                    warp.cluster.new_ticket({.in_wait = end_of_wgmma(warp, number)}));
    Warpgroup::Step step{
        .first = reader.access(), .descriptor = warp.get(b, 0), .b = std::vector<float>(columns * depth)};
    reader.writers = &step.writers;
    read_operand(reader, warp.block.rank, wgmma_operand(step.descriptor, b_is_across, format_b), 0, columns,
                 {step.b.data(), depth, 1});
    return step;
  }

  void require_fence(Warp& warp) const {
    const WgmmaState& state = warp.wgmma;
    bool is_fenced = state.fences > 0;
    for (const std::uint32_t index : tracked_a) is_fenced &= state.accumulators[index].fences_before <= state.fences;
    for (const std::uint32_t index : tracked_d) is_fenced &= state.accumulators[index].fences_before <= state.fences;
    if (is_fenced) return;
    warp.cluster.report(Fault::race, "no wgmma.fence lies between this and the last use of its registers",
                        warp.cluster.access_by(warp, kAllLanes));
  }

  std::vector<Value> d, held_a;
  std::vector<std::uint32_t> tracked_d, tracked_a;
  Value a, b, scale_d;
  Format format_a, format_b;
  bool negates, a_is_across, b_is_across;
};

bool decode_multiply(Decoder& decoder) {
  decoder.expect({"f32"});
  const Type type_a = decoder.take_type(), type_b = decoder.take_type();
  if (!type_a.is_real() || !type_b.is_real() || type_a.bits != type_b.bits) decoder.refuse();
  const bool holds_a = decoder.argument(1).bracket == '{', can_transpose = decoder.arguments() > 6;
  Wgmma wgmma{.d = decoder.words(0),
              .tracked_d = accumulators_in(decoder, 0),
              .b = decoder.value(2, 8),
              .scale_d = decoder.predicate(3),
              .format_a = type_a.format,
              .format_b = type_b.format,
              .negates = decoder.immediate(4) != decoder.immediate(5),
              .a_is_across = can_transpose && !holds_a && decoder.immediate(6) != 0,
              .b_is_across = can_transpose && decoder.immediate(decoder.arguments() - 1) != 0};
  if (holds_a) {
    wgmma.held_a = decoder.words(1);
    wgmma.tracked_a = accumulators_in(decoder, 1);
  } else {
    wgmma.a = decoder.value(1, 8);
  }
  decoder.expect({concat("m64n", 2 * wgmma.d.size(), "k", depth_of(type_a.format))});
  decoder.run(wgmma);
  return true;
}

void wait(Warp& warp, Lanes lanes, std::size_t in_flight) {
  WgmmaState& state = warp.wgmma;
  if (state.groups.size() <= in_flight) return;
  const auto newer = state.groups.end() - static_cast<std::ptrdiff_t>(in_flight);
  const std::uint32_t last = newer[-1];
  const Warpgroup& group = warpgroup_of(warp);
  if (group.issued_by_all < last) return warp.paths.divert(lanes, warp.pc, Sleep(group.issued_by_all));
  state.groups.erase(state.groups.begin(), newer);
  state.complete = last;
  warp.clock.see(lanes, end_of_wgmma(warp, last));
}

}  // namespace

// The compiler moves accumulators while they are in flight, and ptxas removes those moves. So a move only hands on.
void follow_accumulators(Warp& warp, Lanes lanes) {
  const Program& program = warp.cluster.program;
  const Listing& listing = program.listing;
  const Statement& statement = listing.statements[warp.pc];
  const std::span<const Argument> arguments = listing.arguments_of(statement);
  WgmmaState& state = warp.wgmma;
  const auto for_each_in = [&](const Argument& argument, auto visit) {
    for (const Term& term : listing.terms_of(argument)) {
      if (term.kind != Term::Kind::reg || program.accumulator_of[term.value] == Program::kNoAccumulator) continue;
      visit(state.accumulators[program.accumulator_of[term.value]]);
    }
  };
  const bool is_move = statement.opcode.starts_with("mov.") && arguments[0].terms == 1 && arguments[1].terms == 1;
  Accumulator result{.fences_before = is_move ? 0 : state.fences + 1};
  for (const Argument& argument : arguments.subspan(1)) {
    for_each_in(argument, [&](Accumulator& source) {
      if (is_move) {
        result = source;
        return;
      }
      source.fences_before = state.fences + 1;
      if (source.written_by > state.complete) {
        warp.cluster.report(Fault::race, "this reads a register before the wait for the wgmma that writes it",
                            warp.cluster.access_by(warp, lanes));
      }
    });
  }
  if (arguments[0].bracket != '[') for_each_in(arguments[0], [&](Accumulator& target) { target = result; });
}

bool decode_wgmma(Decoder& decoder) {
  if (!decoder.is("wgmma")) return false;
  decoder.expect({"sync", "aligned"});
  decoder.converge();
  if (decoder.take("fence")) {
    decoder.run_unless_deleted([](Warp& warp, Lanes /*lanes*/) { ++warp.wgmma.fences; });
  } else if (decoder.take("commit_group")) {
    decoder.run([](Warp& warp, Lanes /*lanes*/) { warp.wgmma.groups.push_back(warp.wgmma.issued); });
  } else if (decoder.take("wait_group")) {
    decoder.run_unless_deleted(
        [in_flight = decoder.immediate(0)](Warp& warp, Lanes lanes) { wait(warp, lanes, in_flight); });
  } else {
    return decoder.take("mma_async") && decode_multiply(decoder);
  }
  return true;
}

}  // namespace plumb::sim
