#include "analysis/values/variables.hpp"

#include <utility>

#include "ir/limits.hpp"

namespace plumb::check {

std::vector<std::vector<uint32_t>> place_phis(const Flow& flow, Definitions definitions,
                                              std::span<const uint32_t> scopes) {
  const size_t count = flow.blocks.size();
  size_t work = 0;
  const auto spend = [&](size_t steps) {
    work += steps;
    if (work > 8 * size_t{kMaxKernelSteps}) throw Incomplete("its control flow is too tangled to follow");
  };
  std::vector<std::vector<uint32_t>> frontiers(count), phis(count);
  // A block that has the header of its loop in its frontier gets the outer loops' from there. Listing those too would
  // be quadratic in the depth, so inner loops go first, and later climbs skip from their blocks to their headers.
  std::vector<uint32_t> skip(count, kNone), climbed;
  for (uint32_t block = count; block-- > 0;) {
    for (const uint32_t edge : flow.in(block)) {
      const bool closes_loop = flow.dominates(block, flow.edges[edge].from);
      for (uint32_t b = flow.edges[edge].from; b != flow.blocks[block].dominator;) {
        if (closes_loop && b != block) climbed.push_back(b);
        spend(1);
        if (skip[b] != kNone && skip[b] > block) {
          b = skip[b];
          continue;
        }
        if (!frontiers[b].empty() && frontiers[b].back() == block) break;
        frontiers[b].push_back(block);
        b = flow.blocks[b].dominator;
      }
    }
    for (const uint32_t b : std::exchange(climbed, {})) skip[b] = block;
  }
  std::sort(definitions.begin(), definitions.end());
  std::vector<uint32_t> pending;
  for (const auto& [variable, start] : definitions) {
    const uint32_t scope = variable < scopes.size() ? scopes[variable] : 0;
    for (pending = {start}; !pending.empty();) {
      const uint32_t block = pending.back();
      pending.pop_back();
      for (const uint32_t join : frontiers[block]) {
        if (!phis[join].empty() && phis[join].back() == variable) continue;
        if (join == scope || !flow.dominates(scope, join)) continue;
        phis[join].push_back(variable);
        pending.push_back(join);
        spend(flow.blocks[join].in_count);
      }
    }
  }
  return phis;
}

RegisterUse::RegisterUse(const Flow& flow)
    : merged(flow.register_count), widths(flow.register_count), scopes(flow.register_count, kNone) {
  // Outside a kernel, the caller may have written any register.
  std::vector<uint32_t> written_in(flow.register_count, flow.contexts[0].function->kernel ? kNone : 0);
  std::vector<bool> crosses(flow.register_count), rewritten(flow.register_count);
  for (uint32_t block = 0; block < flow.blocks.size(); ++block) {
    const Context& context = flow.contexts[flow.blocks[block].context];
    const auto mention = [&](uint32_t reg, bool afresh) {
      uint32_t& scope = scopes[context.first_register + reg];
      if (scope == kNone) scope = afresh ? block : 0;
      if (!flow.dominates(scope, block)) scope = 0;
    };
    const auto read = [&](uint32_t reg) {
      mention(reg, false);
      if (written_in[context.first_register + reg] != block) crosses[context.first_register + reg] = true;
    };
    const auto write = [&](uint32_t reg, bool guarded) {
      const int width = context.function->register_widths[reg];
      if (width == 0) return;
      if (guarded) read(reg);
      mention(reg, true);
      const uint32_t variable = context.first_register + reg;
      // A value read before its only write has come round a loop.
      if (written_in[variable] != kNone || crosses[variable]) rewritten[variable] = true;
      if (written_in[variable] != block) definitions.emplace_back(variable, block);
      written_in[variable] = block;
      widths[variable] = width;
    };
    for (const Instruction& instruction : flow.blocks[block].code) {
      for (const Operand operand : {instruction.a, instruction.b, instruction.c, instruction.guard}) {
        if (operand.kind == Operand::kRegister) read(operand.index);
      }
      if (instruction.result != kNone) write(instruction.result, static_cast<bool>(instruction.guard));
    }
    if (!flow.blocks[block].blind_call) continue;
    for (const uint32_t reg : context.function->calls[flow.blocks[block].code.back().extra].results) write(reg, true);
  }
  for (uint32_t variable = 0; variable < flow.register_count; ++variable)
    merged[variable] = crosses[variable] && rewritten[variable];
  std::erase_if(definitions, [&](const auto& definition) { return !merged[definition.first]; });
}

}  // namespace plumb::check
