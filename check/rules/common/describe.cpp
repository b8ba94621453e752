#include "rules/common/describe.hpp"

#include <fmt/core.h>

#include "analysis/values/arguments.hpp"
#include "read/words.hpp"
#include "rules/common/names.hpp"

namespace plumb::check {
namespace {

constexpr int kExpressionDepth = 3;
constexpr size_t kMaxFrames = 64, kChoicesShown = 6;

std::string_view space_name(Space space) {
  constexpr std::string_view kNames[] = {"generic", "global", "shared", "local", "parameter", "constant"};
  return kNames[static_cast<size_t>(space)];
}

// The toolkit's wrappers, such as atomicAdd and __ldg, are no place to send a reader.
bool is_toolkit_header(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return (contains(path, "/targets/") && contains(path, "-linux/include/")) || name.starts_with("__clang_cuda") ||
         (name.starts_with("sm_") && (contains(name, "_intrinsics.h") || contains(name, "_atomic_functions.h"))) ||
         name.starts_with("device_atomic_functions.h") || name.ends_with("_indirect_functions.h") ||
         name == "cuda_device_runtime_api.h";
}

std::string_view operator_text(Op op) {
  constexpr std::string_view kTexts[] = {"+", "-", "*",  "*hi", "/",  "/",  "%", "%", "&",
                                         "|", "^", "<<", ">>",  ">>", "==", "<", "<"};
  return kTexts[static_cast<size_t>(op)];
}

}  // namespace

std::string join_words(const std::vector<std::string>& words, std::string_view conjunction) {
  std::string text;
  for (size_t i = 0; i < words.size(); ++i) {
    if (i > 0) text += i + 1 < words.size() ? ", " : fmt::format(" {} ", conjunction);
    text += words[i];
  }
  return text;
}

std::vector<Frame> Describer::frames(const Instruction& instruction) const {
  const Module& module = kernel_.module;
  std::vector<Frame> chain;
  for (uint32_t at = instruction.place; at != kNone && chain.size() < kMaxFrames; at = module.places[at].inlined_at) {
    const Place& place = module.places[at];
    const std::string& file = module.files[place.file];
    const bool wrapper = chain.empty() && place.inlined_at != kNone && is_toolkit_header(file);
    if (place.line != 0 && !file.empty() && !wrapper) chain.push_back({file, place.line});
  }
  return chain;
}

Finding Describer::finding(const Rule& rule, Severity severity, const Instruction& instruction, uint32_t block) const {
  Finding finding{.rule = &rule,
                  .severity = severity,
                  .frames = frames(instruction),
                  .kernel = kernel_.function.name,
                  .arch = kernel_.module.arch,
                  .sass = kernel_.module.sass,
                  .offset = instruction.offset};
  const auto& contexts = kernel_.flow.contexts;
  for (const Context* c = &contexts[kernel_.flow.blocks[block].context]; c->call; c = &contexts[c->caller]) {
    std::vector<Frame> caller = frames(*c->call);
    if (caller.empty()) {
      if (finding.frames.empty())
        finding.notes.push_back(fmt::format("in {}, called at {}",
                                            short_name(contexts[c->caller].function->calls[c->call->extra].name),
                                            place(*c->call)));
      continue;
    }
    if (finding.frames.size() == 1 && is_toolkit_header(finding.frames[0].file)) finding.frames.clear();
    caller[0].call = true;
    finding.frames.insert(finding.frames.end(), caller.begin(), caller.end());
  }
  return finding;
}

std::string Describer::place(const Instruction& instruction) const {
  const std::vector<Frame> chain = frames(instruction);
  if (!chain.empty()) return fmt::format("{}:{}", chain[0].file.substr(chain[0].file.rfind('/') + 1), chain[0].line);
  return kernel_.module.sass ? fmt::format("offset {:#x}", instruction.offset)
                             : fmt::format("PTX line {}", instruction.offset);
}

std::string Describer::access(const Access& access) {
  const auto in_space = [&](std::string_view what, std::string_view preposition) {
    return access.space == Space::kGeneric
               ? fmt::format("{} through a generic pointer", what)
               : fmt::format("{} {} {} memory", what, preposition, space_name(access.space));
  };
  const auto sized = [&](std::string_view what) { return fmt::format("{}-byte {}", access.alignment, what); };
  switch (access.use) {
    case Use::kLoad:
      return in_space(sized("load"), "from");
    case Use::kStore:
      return in_space(sized("store"), "to");
    case Use::kAtomic:
      return in_space(sized("atomic"), "on");
    case Use::kCopySource:
      return in_space("asynchronous copy", "from");
    case Use::kCopyDestination:
      return in_space("asynchronous copy", "to");
    case Use::kCopySize:
      return "size of a bulk copy";
    case Use::kMatrixStride:
      return "stride of a matrix";
    case Use::kBoxStart:
      return "start of a TMA box";
    case Use::kTensorAddress:
      return "address in a tensor map";
    case Use::kTensorPitch:
      return "stride in a tensor map";
    case Use::kMatrixOperand:
      return "operand of a tensor core";
    case Use::kTensorTile:
      return "shared tile of a tensor copy";
    case Use::kMatrixLoad:
      return in_space("matrix load", "from");
    case Use::kMatrixStore:
      return in_space("matrix store", "to");
    case Use::kMbarrier:
      return "mbarrier";
    case Use::kCacheHint:
      return "cache operation";
    case Use::kUnknown:
      return "operand of an unknown instruction";
    default:
      return "tensor map";
  }
}

bool Describer::is_whole_argument(const Node& argument) const {
  const uint32_t size = kernel_.function.parameters[argument.index].size;
  return argument.value == 0 && (size == 8 || size == argument.width / 8U);
}

const std::string* Describer::field_name(const Node& argument) const {
  const FieldNames& names = kernel_.function.field_names;
  const auto found = names.find({argument.index, argument.value});
  return found == names.end() ? nullptr : &found->second;
}

std::string Describer::variable_name(NodeId id) const {
  const Symbol& symbol = *kernel_.variable(id);
  if (symbol.space == Space::kParameter && symbol.position != kNone) return fmt::format("&arg{}", symbol.position);
  if (contains(symbol.name, "__local_depot")) return "stack";
  const std::string name = demangle(symbol.name);
  return name.substr(name.rfind("::") == std::string::npos ? 0 : name.rfind("::") + 2);
}

std::string Describer::subject(NodeId id, bool pointer) const {
  const Node& node = graph_[id];
  const std::string_view noun = pointer ? "pointer" : "value";
  if (node.op == Op::kArgument) {
    const std::string name = field_name(node) ? " (" + *field_name(node) + ')' : "";
    if (is_whole_argument(node)) return fmt::format("argument {}{}", node.index, name);
    return fmt::format("the {} at byte {} of argument {}{}", noun, node.value, node.index, name);
  }
  if (node.op == Op::kLoad) {
    const std::string where = place(*kernel_.loads[node.index].instruction);
    return node.value ? fmt::format("the {} in byte {} on of the load at {}", noun, node.value, where)
                      : fmt::format("the {} loaded at {}", noun, where);
  }
  const Symbol& symbol = *kernel_.variable(id);
  if (node.index == kWindow) return "a space other than global memory";
  if (symbol.space == Space::kLocal) return "the stack frame";
  if (symbol.space != Space::kParameter)
    return fmt::format("the {} variable {}", space_name(symbol.space), variable_name(id));
  return symbol.position == kNone ? "the parameter block" : fmt::format("argument {}", symbol.position);
}

std::string Describer::atom(NodeId id, int depth) const {
  const Node& node = graph_[id];
  if (kernel_.variable(id)) return variable_name(id);
  if (node.op == Op::kSymbol) return kernel_.module.symbols[node.index].name;
  if (node.op == Op::kArgument && field_name(node)) return *field_name(node);
  if (node.op == Op::kArgument)
    return is_whole_argument(node) ? fmt::format("arg{}", node.index)
                                   : fmt::format("arg{}[{}]", node.index, node.value);
  if (node.op == Op::kLoad) return fmt::format("load({})", place(*kernel_.loads[node.index].instruction));
  if (depth >= kExpressionDepth) return "...";
  const auto operand = [&](NodeId input) {
    const Linear form = forms_.of(input);
    const bool simple = form.count == 0 || (form.count == 1 && form.constant == 0);
    return fmt::format(fmt::runtime(simple ? "{}" : "({})"), expression(input, depth + 1));
  };
  if (node.op == Op::kPhi) {
    const bool loop = kernel_.flow.blocks[node.block].loop_header;
    std::vector<NodeId> choices;
    for (const NodeId input : graph_.inputs(id)) {
      if (input && choices.size() <= kChoicesShown && std::ranges::find(choices, input) == choices.end())
        choices.push_back(input);
    }
    if (choices.empty()) return "?";
    if (loop) return fmt::format("loop(from {})", expression(choices[0], depth + 1));
    // Within another expression, several would crowd out the rest.
    const size_t shown = depth == 0 ? kChoicesShown : 1;
    std::vector<std::string> words;
    for (size_t i = 0; i < choices.size() && i <= shown; ++i)
      words.push_back(i < shown ? expression(choices[i], depth + 1) : "...");
    return fmt::format("({})", join_words(words, "or"));
  }
  if (node.op == Op::kSelect)
    return fmt::format("({} or {})", expression(node.b, depth + 1), expression(node.c, depth + 1));
  if (node.op == Op::kShuffle) return fmt::format("shuffle({})", expression(node.a, depth + 1));
  if (node.op < Op::kPack) return fmt::format("({} {} {})", operand(node.a), operator_text(node.op), operand(node.b));
  return is_arithmetic(node.op) ? operand(node.a) : "?";
}

std::string Describer::expression(NodeId id, int depth) const {
  Linear form = forms_.of(id);
  std::string text;
  for (const Term term : form.terms()) {
    if (graph_[term.atom].op != Op::kSymbol || graph_[term.atom].index != kParameterBank || term.factor != 1) continue;
    const uint32_t position = argument_at(kernel_.function, form.constant);
    if (position == kNone) break;
    text = fmt::format("&arg{}", position);
    form.constant -= kernel_.function.parameters[position].offset;
    form.add(term.atom, UINT32_MAX);
    break;
  }
  const auto append = [&](uint32_t factor, const std::string& name) {
    const int64_t value = static_cast<int32_t>(factor);
    text += value < 0 ? (text.empty() ? "-" : " - ") : text.empty() ? "" : " + ";
    text += name.empty()           ? std::to_string(std::abs(value))
            : std::abs(value) == 1 ? name
                                   : fmt::format("{}*{}", std::abs(value), name);
  };
  for (const bool bases : {true, false}) {
    for (const Term term : form.terms()) {
      const Node& node = graph_[term.atom];
      const bool window =
          node.op == Op::kSymbol && (node.index == kWindow || (node.index == kClusterRank && term.factor == 1U << 24));
      if (!window && (term.factor == 1) == bases) append(term.factor, atom(term.atom, depth));
    }
  }
  if (form.constant != 0 || text.empty()) append(form.constant, "");
  return text;
}

std::vector<Field> Describer::fields(std::span<const NodeId> bases) const {
  std::vector<Field> found;
  std::vector<NodeId> pending(bases.begin(), bases.end());
  for (size_t i = 0; i < pending.size() && i < 16; ++i) {
    const Node& node = graph_[pending[i]];
    if (node.op == Op::kArgument) found.push_back({node.index, static_cast<uint32_t>(node.value)});
    if (node.op != Op::kLoad) continue;
    const Origin table = origins_.of(node.a);
    pending.insert(pending.end(), table.bases.begin(), table.bases.end());
  }
  std::sort(found.begin(), found.end());
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

}  // namespace plumb::check
