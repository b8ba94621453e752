// The structure of a disassembly: sections, labels, line information and control flow.
#include "read/sass.hpp"

#include <algorithm>
#include <charconv>
#include <set>
#include <utility>

#include "ir/limits.hpp"
#include "read/words.hpp"

namespace plumb::check {
namespace {

constexpr uint32_t kFirstResultRegister = 4, kFirstPreservedRegister = 16;
constexpr uint32_t kReservedSharedBytes = 1024;
constexpr size_t kMaxTableEntries = 256;

// The listing names each target once. This makes one entry for each index, if the offsets account for all the targets.
bool order_as_table(std::vector<uint32_t>& targets, std::span<const uint32_t> offsets) {
  std::set<uint32_t> distinct;
  size_t length = 0;
  for (; length < std::min(offsets.size(), kMaxTableEntries); ++length) {
    if (distinct.size() == targets.size() && !distinct.contains(offsets[length])) break;
    distinct.insert(offsets[length]);
  }
  if (distinct.size() != targets.size() || length == kMaxTableEntries) return false;
  std::vector<uint32_t> sorted = std::exchange(targets, {});
  std::sort(sorted.begin(), sorted.end());
  for (const uint32_t offset : offsets.first(length))
    targets.push_back(sorted[std::distance(distinct.begin(), distinct.find(offset))]);
  return true;
}

}  // namespace

SassReader::SassReader(const Cubin& cubin) : cubin_(cubin), lowering_(module_, cubin, line_) {
  module_.sass = true;
  module_.arch = "sm_" + std::to_string(cubin.arch);
}

void SassReader::feed(std::string_view text) {
  for (size_t end = 0; (end = text.find('\n')) != std::string_view::npos; text.remove_prefix(end + 1)) {
    line(trim(partial_line_.empty() ? text.substr(0, end) : partial_line_.append(text, 0, end)));
    partial_line_.clear();
  }
  partial_line_ += text;
}

Module SassReader::finish() {
  feed("\n");
  end_function();
  if (cubin_.family) module_.arch = "sm_" + std::to_string(cubin_.arch) + 'f';
  for (Function& function : module_.functions) {
    for (Call& call : function.calls) {
      const auto label = labels_.find(call.name);
      if (label == labels_.end()) continue;
      call.function = label->second.function;
      call.entry = label->second.position;
      module_.functions[call.function].code[call.entry].leader = true;
    }
  }
  return std::move(module_);
}

void SassReader::line(std::string_view text) {
  if (emitter_ && line_.parse(text)) return instruction();
  if (text.starts_with("//## File \"")) return source_frame(text.substr(11));
  if (text.starts_with(".target")) module_.arch = trim(text.substr(7));
  if (text.starts_with(".section") && !text.starts_with(".sectioni") && !text.starts_with(".sectionf")) {
    end_function();
    text = trim(text.substr(8));
    if (text.starts_with(".text.")) begin_function(text.substr(6, text.find(',') - 6));
  } else if (emitter_ && text.ends_with(':')) {
    labels_[std::string(text.substr(0, text.size() - 1))] = {static_cast<uint32_t>(module_.functions.size()),
                                                             emitter_->position()};
  }
}

void SassReader::begin_function(std::string_view name) {
  function_ = {.name = std::string(name)};
  const int arch = arch_number(module_.arch);
  uint32_t parameter_base = arch < 90 ? 0x160 : arch < 100 ? 0x210 : 0x380;
  std::span<const uint32_t> literals;
  if (const auto found = cubin_.kernels.find(function_.name); found != cubin_.kernels.end()) {
    const CubinKernel& kernel = found->second;
    function_.kernel = true;
    function_.parameters = kernel.parameters;
    function_.block = kernel.block;
    if (kernel.shared_bytes > (arch >= 90 ? kReservedSharedBytes : 0))
      function_.static_shared_end = kernel.shared_bytes;
    function_.field_names = kernel.field_names;
    if (kernel.parameter_base) parameter_base = kernel.parameter_base;
    literals = kernel.literals;
  }
  place_ = kNone;
  lowering_.begin_function(emitter_.emplace(function_), parameter_base, literals);
}

void SassReader::end_function() {
  if (!emitter_) return;
  for (const Reference& use : references_) {
    const auto label = labels_.find(use.label);
    if (label == labels_.end() || label->second.function != module_.functions.size()) {
      throw Incomplete("a jump in " + function_.name + " leaves the function, for " + use.label);
    }
    (use.table == kNone ? function_.code[use.index].extra : function_.jump_tables[use.table][use.index]) =
        label->second.position;
  }
  references_.clear();
  for (const auto& [position, offsets] : switches_) {
    Instruction& jump = function_.code[position];
    if (!order_as_table(function_.jump_tables[jump.extra], offsets)) jump.a = {};
  }
  switches_.clear();
  emitter_->finish();
  emitter_.reset();
  module_.functions.push_back(std::move(function_));
}

// `path", line 12`, and then perhaps `inlined at ...`, which the next line repeats.
void SassReader::source_frame(std::string_view text) {
  const size_t end = text.find("\", line ");
  if (end == std::string_view::npos) return;
  const auto [entry, added] = file_indices_.try_emplace(std::string(text.substr(0, end)), module_.files.size());
  if (added) module_.files.push_back(entry->first);
  Place& frame = frames_.emplace_back(Place{.file = entry->second});
  std::from_chars(text.data() + end + 8, text.data() + text.size(), frame.line);
}

void SassReader::settle_place() {
  if (frames_.empty()) return;
  place_ = kNone;
  for (; !frames_.empty(); frames_.pop_back()) {
    frames_.back().inlined_at = place_;
    place_ = module_.places.size();
    module_.places.push_back(frames_.back());
  }
}

void SassReader::instruction() {
  settle_place();
  emitter_->begin(place_, line_.offset);
  const std::string_view opcode = line_.opcode;
  // Of a __syncwarp whose lanes are together, a NOP is left. Those after the last instruction are padding.
  const bool nop = opcode == "NOP";
  if ((after_nop_ && !nop && line_.offset != 0) || opcode == "WARPSYNC") function_.warp_barriers = true;
  after_nop_ = nop;
  if (opcode == "BRA" || opcode == "JMP") return control(Op::kJump);
  if (opcode == "CALL") return control(Op::kCall);
  if (opcode == "RET") return control(Op::kReturn);
  if (opcode == "EXIT" || opcode == "KILL" || opcode == "BPT") return control(Op::kExit);
  if (opcode.starts_with("BRX") || opcode.starts_with("JMX")) return control(Op::kSwitch);
  if (lowering_.begin_line()) lowering_.lower();
}

void SassReader::control(Op op) {
  if (line_.opcode == "BPT" && !line_.has("TRAP")) return;
  Emitter& e = *emitter_;
  Operand taken;
  std::string_view target;
  const auto require = [&](Operand condition) { taken = taken ? e.compute(Op::kAnd, 1, taken, condition) : condition; };
  if (line_.guard.kind == SassOperand::kPredicate) require(lowering_.word(line_.guard));
  for (const SassOperand& operand : line_.operands) {
    if (operand.kind == SassOperand::kPredicate) require(lowering_.word(operand));
    if (operand.kind == SassOperand::kName) target = operand.name;
  }
  if (line_.has("DIV") || line_.has("CONV")) {
    require(e.compute(Op::kOpaque, 1, {}, {}, {}, line_.has("DIV") ? kFalseIfConverged : kTrueIfConverged));
    function_.split_barriers = true;
  }
  e.set_guard(taken);

  if (op == Op::kCall) return call(target);
  if (op == Op::kJump) references_.push_back({std::string(target), kNone, e.position()});
  if (op != Op::kSwitch) return e.control(op, line_.opcode == "BPT" ? kTrap : 0);
  std::string_view labels = line_.annotation;
  if (take_until(labels, ' ') != "BRANCH_TARGETS") return call("");  // A jump through a pointer is a tail call.
  const auto table = static_cast<uint32_t>(function_.jump_tables.size());
  auto& targets = function_.jump_tables.emplace_back();
  for (; !labels.empty(); targets.push_back(0)) {
    references_.push_back({std::string(trim(take_until(labels, ','))), table, static_cast<uint32_t>(targets.size())});
  }
  const auto lookup = line_.operands.empty() ? SassLowering::TableLookup{} : lowering_.lookup_in(line_.operands[0]);
  switches_.push_back({e.position(), lookup.words});
  e.emit(Op::kSwitch, 32, kNone, lookup.index, {}, {}, table);
}

void SassReader::call(std::string_view target) {
  Emitter& e = *emitter_;
  // Where a branch cannot reach, ptxas jumps with a call that never returns.
  if (target.starts_with(".L_") && line_.has("REL")) {
    references_.push_back({std::string(target), kNone, e.position()});
    return e.control(Op::kJump);
  }
  if (line_.has("ABS") && lowering_.lower_library_call(target)) return;
  const bool through_pointer = !line_.operands.empty() && line_.operands[0].kind != SassOperand::kName &&
                               line_.operands[0].kind != SassOperand::kPredicate;
  Call call{.name = through_pointer ? lowering_.callee_in(line_.operands[0]) : std::string(target)};
  for (uint32_t reg = kFirstResultRegister; reg < kFirstPreservedRegister; ++reg) call.results.push_back(reg);
  e.control(Op::kCall, function_.calls.size());
  function_.calls.push_back(std::move(call));
}

}  // namespace plumb::check
