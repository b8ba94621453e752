#include "analysis/values/arguments.hpp"

namespace plumb::check {
namespace {

constexpr NodeId kAbsent = Graph::kAbsent;
constexpr int kMaxIndexBits = 3;

// Arguments are 32-bit words, as SASS reads them, or less.
NodeId argument(Kernel& kernel, uint32_t position, uint32_t offset, int width) {
  if (width == 64) {
    const NodeId low = argument(kernel, position, offset, 32);
    return kernel.graph.make(Op::kPack, 64, low, argument(kernel, position, offset + 4, 32));
  }
  const bool may_point = offset % 8 == 0 && width == 32 && kernel.function.parameters[position].size >= offset + 8;
  return kernel.graph.intern({.op = Op::kArgument,
                              .width = static_cast<uint8_t>(width),
                              .per_launch = true,
                              .index = position,
                              .points_to = may_point ? kOtherMemory : kNoPointer,
                              .value = offset,
                              .bits = KnownBits::unknown(width)});
}

// The argument and the byte in it; kNone if the place is in none.
std::pair<uint32_t, uint32_t> locate(const Kernel& kernel, NodeId base, int64_t offset) {
  const Symbol* symbol = kernel.variable(base);
  if (!symbol || symbol->space != Space::kParameter || offset < 0) return {kNone, 0};
  const auto& parameters = kernel.function.parameters;
  if (symbol->position < parameters.size()) return {symbol->position, offset};
  const uint32_t position = kernel.module.sass ? argument_at(kernel.function, offset) : kNone;
  return {position, position == kNone ? 0 : offset - parameters[position].offset};
}

// An element of a short array is a choice among its fields. Unless a fact names one, a plain load says it better.
NodeId load_element(Kernel& kernel, NodeId array, NodeId subscript, int64_t offset, int width) {
  Graph& graph = kernel.graph;
  const auto [base, start] = graph.base_and_offset(array);
  const auto [index, shift] = graph.base_and_offset(subscript);
  const auto [position, first] = locate(kernel, base, offset + start + shift);
  if (position == kNone) return kAbsent;
  const KnownBits bits = graph[index].bits;
  const uint64_t free = bits.maximum() & ~bits.one;
  if (std::popcount(free) > kMaxIndexBits || bits.maximum() > UINT16_MAX ||
      first + bits.maximum() + width / 8 > kernel.function.parameters[position].size)
    return kAbsent;
  bool described = kernel.launch.described.contains({position, first + bits.one});
  for (uint64_t some = free; some != 0; some = (some - 1) & free)
    described = described || kernel.launch.described.contains({position, first + (bits.one | some)});
  if (!described) return kAbsent;
  NodeId value = argument(kernel, position, first + bits.one, width);
  for (uint64_t some = free; some != 0; some = (some - 1) & free) {
    const NodeId chosen = graph.make(Op::kEqual, 32, index, graph.constant(32, bits.one | some));
    value = graph.make(Op::kSelect, width, chosen, argument(kernel, position, first + (bits.one | some), width), value);
  }
  return value;
}

}  // namespace

uint32_t argument_at(const Function& kernel, uint32_t bank_offset) {
  const auto after =
      std::ranges::partition_point(kernel.parameters, [&](const Parameter& p) { return p.offset <= bank_offset; });
  return after == kernel.parameters.begin() ? kNone : after - kernel.parameters.begin() - 1;
}

NodeId load_argument(Kernel& kernel, NodeId address, uint32_t offset, int width) {
  const auto [base, displacement] = kernel.graph.base_and_offset(address);
  const int64_t total = int64_t{displacement} + offset;
  if (kernel.graph[base].op == Op::kAdd && !kernel.launch.described.empty()) {
    const NodeId a = kernel.graph[base].a, b = kernel.graph[base].b;
    const NodeId element = load_element(kernel, a, b, total, width);
    return element ? element : load_element(kernel, b, a, total, width);
  }
  const auto [position, byte] = locate(kernel, base, total);
  return position == kNone ? kAbsent : argument(kernel, position, byte, width);
}

}  // namespace plumb::check
