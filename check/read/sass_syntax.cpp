#include "read/sass_syntax.hpp"

#include <algorithm>
#include <charconv>

#include "read/words.hpp"

namespace plumb::check {
namespace {

constexpr size_t kNoPosition = std::string_view::npos;

bool parse_hex(std::string_view text, int64_t& value) {
  const bool negative = text.starts_with('-');
  if (!text.substr(negative).starts_with("0x")) return false;
  uint64_t magnitude = 0;
  std::from_chars(text.data() + negative + 2, text.data() + text.size(), magnitude, 16);
  value = static_cast<int64_t>(negative ? -magnitude : magnitude);
  return true;
}

// kNone unless the text is a register, perhaps with a suffix such as .reuse.
uint32_t parse_register(std::string_view text) {
  const bool uniform = text.starts_with('U');
  text = text.substr(uniform, text.find('.') - uniform);
  if (text.size() < 2 || (text[0] != 'R' && text[0] != 'P')) return kNone;
  const bool predicate = text[0] == 'P';
  const uint32_t first = predicate ? (uniform ? kFirstUniformPredicate : kFirstPredicate) : uniform ? kFirstUniform : 0;
  const uint32_t last = predicate ? 7 : 255;
  if (text == "RZ" || text == "PT") return first + last;
  uint32_t number = kNone;
  std::from_chars(text.data() + 1, text.data() + text.size(), number);
  return number < last ? first + number : kNone;
}

// `(name), 32@lo(name) or 32@lo((name + 0x10)).
void parse_name(std::string_view text, SassOperand& operand) {
  text.remove_prefix(std::min(text.find_first_not_of('(', text.find('(')), text.size()));
  text = text.substr(0, text.find(')'));
  operand.name = take_until(text, ' ');
  int64_t addend = 0;
  if (text.starts_with("+ ") && parse_hex(text.substr(2), addend)) operand.value = addend;
}

void parse_address(std::string_view text, SassOperand& operand) {
  while (!text.empty()) {
    if (text.starts_with('`') || text.starts_with("32@")) return parse_name(text, operand);
    const std::string_view term = trim(take_until(text, '+'));
    const uint32_t reg = parse_register(term);
    if (reg >= kFirstPredicate) {
      parse_hex(term, operand.value);
    } else if (reg >= kFirstUniform) {
      operand.uniform = reg;
    } else {
      operand.reg = reg;
      operand.narrow = contains(term, ".U32");
      operand.scale = contains(term, ".X16") ? 16 : contains(term, ".X8") ? 8 : contains(term, ".X4") ? 4 : 1;
    }
  }
}

SassOperand parse_operand(std::string_view text) {
  SassOperand operand;
  if (parse_hex(text, operand.value)) {
    operand.kind = SassOperand::kNumber;
    return operand;
  }
  const std::string_view whole = text;
  operand.negated = text.starts_with('-');
  operand.inverted = text.starts_with('~') || text.starts_with('!');
  text.remove_prefix(operand.negated || operand.inverted);
  if (const uint32_t reg = parse_register(text); reg != kNone) {
    operand.kind = reg >= kFirstPredicate ? SassOperand::kPredicate : SassOperand::kRegister;
    operand.reg = reg;
    if (const size_t byte = text.find(".B"); byte != kNoPosition && byte + 2 < text.size())
      operand.byte = text[byte + 2] & 3;
  } else if (text.starts_with('`') || text.starts_with("32@lo")) {
    operand.kind = SassOperand::kName;
    parse_name(text, operand);
  } else if (const size_t second = text.find("][");
             text.starts_with('[') || (second != kNoPosition && text[1] != 'x')) {
    int64_t bank = 0;
    operand.kind =
        text.starts_with("c[") && parse_hex(text.substr(2), bank) ? SassOperand::kBank : SassOperand::kMemory;
    operand.bank = static_cast<uint32_t>(bank);
    text.remove_prefix(second == kNoPosition ? 1 : second + 2);
    parse_address(text.substr(0, text.find(']')), operand);
  } else {
    operand.name = whole;
  }
  return operand;
}

}  // namespace

bool SassLine::parse(std::string_view line) {
  const size_t close = line.find("*/", 2);
  if (!line.starts_with("/*") || close == kNoPosition || !line.ends_with(';')) return false;
  std::from_chars(line.data() + 2, line.data() + close, offset, 16);
  line = trim(line.substr(close + 2, line.size() - close - 3));

  annotation = {};
  if (const size_t note = line.find("(*\""); note != kNoPosition) {
    annotation = line.substr(note + 3, line.find('"', note + 3) - note - 3);
    line = trim(line.substr(0, note));
  }
  guard = line.starts_with('@') ? parse_operand(take_until(line, ' ').substr(1)) : SassOperand{};
  line = trim(line);
  std::string_view mnemonic = take_until(line, ' ');
  opcode = take_until(mnemonic, '.');
  modifiers.clear();
  while (!mnemonic.empty()) modifiers.push_back(take_until(mnemonic, '.'));
  operands.clear();
  while (!line.empty()) operands.push_back(parse_operand(trim(take_until(line, ','))));
  return !opcode.empty();
}

bool SassLine::has(std::string_view modifier) const {
  return std::find(modifiers.begin(), modifiers.end(), modifier) != modifiers.end();
}

}  // namespace plumb::check
