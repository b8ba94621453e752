#include "analysis/values/variables.hpp"

#include "ir/limits.hpp"

namespace plumb::check {

std::vector<std::vector<uint32_t>> place_phis(const Flow& flow, Definitions definitions) {
  const size_t count = flow.blocks.size();
  size_t work = 0;
  const auto spend = [&](size_t steps) {
    work += steps;
    if (work > 8 * size_t{kMaxKernelSteps}) throw Incomplete("its control flow is too tangled to follow");
  };
  std::vector<std::vector<uint32_t>> frontiers(count), phis(count);
  for (uint32_t block = 0; block < count; ++block) {
    for (const uint32_t edge : flow.in(block)) {
      for (uint32_t b = flow.edges[edge].from; b != flow.blocks[block].dominator; b = flow.blocks[b].dominator) {
        if (!frontiers[b].empty() && frontiers[b].back() == block) break;
        frontiers[b].push_back(block);
        spend(1);
      }
    }
  }
  std::sort(definitions.begin(), definitions.end());
  std::vector<uint32_t> pending;
  for (const auto& [variable, start] : definitions) {
    for (pending = {start}; !pending.empty();) {
      const uint32_t block = pending.back();
      pending.pop_back();
      for (const uint32_t join : frontiers[block]) {
        if (!phis[join].empty() && phis[join].back() == variable) continue;
        phis[join].push_back(variable);
        pending.push_back(join);
        spend(flow.blocks[join].in_count);
      }
    }
  }
  return phis;
}

RegisterUse::RegisterUse(const Flow& flow) : merged(flow.register_count), widths(flow.register_count) {
  // Outside a kernel, the caller may have written any register.
  std::vector<uint32_t> written_in(flow.register_count, flow.contexts[0].function->kernel ? kNone : 0);
  std::vector<bool> crosses(flow.register_count), rewritten(flow.register_count);
  for (uint32_t block = 0; block < flow.blocks.size(); ++block) {
    const Context& context = flow.contexts[flow.blocks[block].context];
    const auto read = [&](uint32_t reg) {
      if (written_in[context.first_register + reg] != block) crosses[context.first_register + reg] = true;
    };
    const auto write = [&](uint32_t reg, bool guarded) {
      const int width = context.function->register_widths[reg];
      if (width == 0) return;
      if (guarded) read(reg);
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
