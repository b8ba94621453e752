// Branches, exits and calls, and the hints that change no result.
#include <cstring>

#include "isa/decoder.hpp"
#include "isa/print.hpp"

namespace plumb::sim {
namespace {

bool bind_exit(Decoder& decoder) {
  decoder.run([](Warp& warp, Lanes lanes) { warp.cluster.exit(warp, lanes); });
  return true;
}

std::uint32_t label_at(const Decoder& decoder, std::size_t index, std::size_t position = 0) {
  if (decoder.term(index, position).kind != Term::Kind::label) decoder.refuse();
  return decoder.term(index, position).value;
}

/// The parser has made each return a branch to its function's end.
bool decode_branch(Decoder& decoder) {
  decoder.take("uni");
  const std::uint32_t target = label_at(decoder, 0);
  if (target + 1 == decoder.listing().statements.size()) return bind_exit(decoder);
  decoder.run([target](Warp& warp, Lanes lanes) { warp.paths.jump(lanes, target); });
  return true;
}

bool decode_indexed_branch(Decoder& decoder) {
  decoder.expect({"idx"});
  decoder.take("uni");
  std::vector<std::uint32_t> targets(decoder.argument(1).terms);
  for (std::size_t i = 0; i < targets.size(); ++i) targets[i] = label_at(decoder, 1, i);
  decoder.run([targets, index = decoder.word(0)](Warp& warp, Lanes lanes) {
    for_each_value(warp.row<std::uint32_t>(index), lanes, [&](std::uint32_t choice, Lanes alike) {
      if (choice >= targets.size()) fail(Fault::illegal, "the branch has no target ", choice);
      warp.paths.divert(alike, targets[choice]);
    });
  });
  return true;
}

/// The parser has inlined every function that has a body.
bool decode_call(Decoder& decoder) {
  decoder.take("uni");
  const std::size_t named = decoder.argument(0).bracket == '(' ? 1 : 0;
  if (decoder.term(named).kind != Term::Kind::name) decoder.refuse();
  const std::string_view callee = decoder.listing().names[decoder.term(named).value];
  if (callee == "__assertfail") fail(Fault::illegal, "an assertion fails");
  if (callee != "vprintf") fail(Fault::not_simulated, "a call of ", callee);
  decoder.run(
      [format = decoder.term(named + 1, 0).value, values = decoder.term(named + 1, 1).value](Warp& warp, Lanes lanes) {
        for (const int lane : Each(lanes)) {
          const auto parameter = [&](std::uint64_t address) {
            std::uint64_t value = 0;
            std::memcpy(&value, Accessor(warp, lane_bit(lane), kRead).touch(Space::local, address, 8), 8);
            return value;
          };
          print(warp, lane, parameter(format), parameter(values));
        }
      });
  return true;
}

bool decode_hint(Decoder& decoder) {
  if (decoder.is("setmaxnreg")) {
    decoder.expect({"sync", "aligned", "u32"});
    decoder.take_one_of({"inc", "dec"});
    decoder.converge();
  } else if (decoder.is("prefetch")) {
    decoder.take_space();
    decoder.take_prefixed("L");
  } else if (decoder.is("createpolicy")) {
    decoder.expect({"fractional", "b64"});
    while (!decoder.take_prefixed("L2::").empty()) {
    }
  } else if (decoder.is("nanosleep")) {
    decoder.expect({"u32"});
  } else {
    return false;
  }
  decoder.do_nothing();
  return true;
}

}  // namespace

bool decode_control(Decoder& decoder) {
  if (decoder.is("bra") || decoder.is("ret")) return decode_branch(decoder);
  if (decoder.is("exit") || decoder.is("}")) return bind_exit(decoder);
  if (decoder.is("brx")) return decode_indexed_branch(decoder);
  if (decoder.is("call")) return decode_call(decoder);
  if (decoder.is("trap")) fail(Fault::illegal, "the kernel traps");
  return decode_hint(decoder);
}

}  // namespace plumb::sim
