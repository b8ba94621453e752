#include <charconv>
#include <cmath>

#include "read/sass_lower.hpp"
#include "read/words.hpp"

namespace plumb::check {
namespace {

// The bits of a half that nvdisasm printed in decimal.
std::optional<uint32_t> half_bits(std::string_view text) {
  double number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc{}) return std::nullopt;
  const double magnitude = std::fabs(number);
  if (!(magnitude < 65520)) return std::nullopt;
  const int exponent = magnitude < 0x1p-14 ? -14 : std::ilogb(magnitude);
  const auto fraction = static_cast<uint32_t>(std::lround(std::ldexp(magnitude, 10 - exponent)));
  return (std::signbit(number) ? 0x8000 : 0) + ((exponent + 14) << 10) + fraction;
}

bool is_packed(const SassLine& line) {
  for (const std::string_view modifier : line.modifiers) {
    if (modifier.ends_with("16x2") || modifier.ends_with("8x4") || modifier == "RELU" || contains(modifier, "SAT"))
      return true;
  }
  return false;
}

}  // namespace

void SassLowering::move() {
  // Debug builds are full of these, and in a loop each would look like a change.
  if (input(0).kind == SassOperand::kRegister && input(0).reg == result() && !input(0).negated && !input(0).inverted)
    return;
  const Operand low = e_->compute(Op::kResize, 32, value(0));
  if (integer_width() == 64) e_->assign(result(1), word(input(0), 1));
  e_->assign(result(), low);
}

// ptxas loads integer constants as -0 * 0 + a pair of halves.
void SassLowering::half_constant() {
  const auto is_zero = [&](int i) { return input(i).kind == SassOperand::kRegister && input(i).reg == kZeroRegister; };
  if (!is_zero(0) || !is_zero(1) || line_.has("BF16_V2")) return opaque();
  const auto high = half_bits(input(2).name), low = half_bits(input(3).name);
  set_result(high && low ? e_->constant(*high << 16 | *low) : Operand{});
}

// `first` plus the terms and any carries in, with the carries out.
void SassLowering::sum(std::span<const SassOperand* const> terms, Operand first) {
  const bool carries = predicate_result(0) != kNone || predicate_result(1) != kNone;
  Operand low = first, exact = carries ? e_->extend(first, 32, 64, false) : Operand{};
  for (const SassOperand* term : terms) {
    Operand addend = term->negated ? plain(*term) : word(*term);
    low = e_->compute(term->negated ? Op::kSub : Op::kAdd, 32, low, addend);
    if (!carries) continue;
    addend = e_->extend(addend, 32, 64, false);
    if (term->negated) addend = e_->compute(Op::kSub, 64, e_->constant(uint64_t{1} << 32), addend);
    exact = e_->compute(Op::kAdd, 64, exact, addend);
  }
  for (size_t i = 0; line_.has("X") && i < conditions_.size(); ++i) {
    const Operand carry = condition(i);
    low = e_->compute(Op::kAdd, 32, low, carry);
    if (carries) exact = e_->compute(Op::kAdd, 64, exact, carry);
  }
  set_result(low);
  for (int i = 0; i < 2; ++i) {
    if (predicate_result(i) == kNone) continue;
    const uint64_t threshold = uint64_t{i == 1 && predicate_result(0) != kNone ? 2U : 1U} << 32;
    e_->assign(predicate_result(i), e_->invert(1, e_->with(Op::kLessUnsigned, 64, exact, threshold)));
  }
}

void SassLowering::add() {
  if (is_packed(line_)) return opaque();
  if (integer_width() == 32) return sum(inputs_, e_->constant(0));
  Operand total = line_.has("X") ? condition(0) : e_->constant(0);
  for (const SassOperand* term : inputs_) total = e_->compute(Op::kAdd, 64, total, pair(*term));
  set_result(total, 64);
  e_->clobber(predicate_result(0));
}

Operand SassLowering::divisor_behind(const SassOperand& operand) const {
  return operand.kind == SassOperand::kRegister ? divisors_[operand.reg] : Operand{};
}

// ptxas divides by way of floats: I2F.RP, MUFU.RCP, a bias, F2I and a Newton step give a reciprocal, and the high
// word of its product with the dividend is the quotient, give or take a correction. Returns the divisor if this
// instruction is one of the steps to the reciprocal.
Operand SassLowering::track_reciprocal() {
  const std::string_view opcode = line_.opcode;
  if ((opcode == "I2F" || opcode == "UI2F") && line_.has("RP") && integer_width() == 32 && !line_.has("F64")) {
    const uint32_t copy = e_->add_register(32);
    e_->assign(copy, value(0));
    return Emitter::reg(copy);
  }
  Operand divisor;
  for (const SassOperand* operand : inputs_) {
    if (const Operand behind = divisor_behind(*operand)) divisor = behind;
  }
  if (!divisor || !is_one_of(opcode, "MUFU F2I IADD3 UIADD3 IADD VIADD IMAD UIMAD MOV UMOV R2UR")) return {};
  const bool newton_step = divisor_behind(input(0)) && divisor_behind(input(1));
  return (line_.has("HI") || line_.has("WIDE")) && !newton_step ? Operand{} : divisor;
}

bool SassLowering::lower_library_call(std::string_view name) {
  constexpr std::pair<std::string_view, Op> kDivisions[] = {{"__cuda_sm20_div_u64", Op::kDivUnsigned},
                                                            {"__cuda_sm20_div_s64", Op::kDivSigned},
                                                            {"__cuda_sm20_rem_u64", Op::kRemUnsigned},
                                                            {"__cuda_sm20_rem_s64", Op::kRemSigned}};
  for (const auto& [known, op] : kDivisions) {
    if (name != known) continue;
    const auto argument = [&](uint32_t reg) { return pair({.kind = SassOperand::kRegister, .reg = reg}); };
    const Operand outcome = e_->compute(op, 64, argument(4), argument(6));
    e_->assign(4, outcome);
    e_->assign(5, e_->high_word(outcome));
    return true;
  }
  return false;
}

void SassLowering::multiply_add() {
  const bool wide = line_.has("WIDE"), has_addend = inputs_.size() > 2;
  if (!wide && !line_.has("HI")) {
    const Operand product = e_->compute(Op::kMul, 32, value(0), value(1));
    return has_addend ? sum(std::span(inputs_).subspan(2), product) : set_result(product);
  }
  const bool is_signed = !line_.has("U32");
  if (const Operand first = divisor_behind(input(0)), second = divisor_behind(input(1));
      !first != !second && !is_signed && input(2).kind == SassOperand::kRegister &&
      input(2).reg % 256 == kZeroRegister) {
    // The exact quotient, which the corrections that follow then leave alone.
    e_->assign(result(wide), e_->compute(Op::kDivUnsigned, 32, value(first ? 1 : 0), first ? first : second));
    if (wide) e_->clobber(result());
    return;
  }
  const Operand a = e_->extend(value(0), 32, 64, is_signed), b = e_->extend(value(1), 32, 64, is_signed);
  const Operand product = e_->compute(Op::kMul, 64, a, b);
  Operand total = has_addend ? e_->compute(Op::kAdd, 64, product, pair(input(2))) : product;
  if (line_.has("X")) total = e_->compute(Op::kAdd, 64, total, condition(0));
  if (predicate_result(0) != kNone) {
    e_->assign(predicate_result(0), line_.has("X") ? Operand{} : e_->compute(Op::kLessUnsigned, 64, total, product));
  }
  set_result(wide ? total : e_->high_word(total), wide ? 64 : 32);
}

void SassLowering::shift_add() {
  if (inputs_.size() < 3) return opaque();
  const Operand amount = value(inputs_.size() - 1);
  if (input(0).negated && !line_.has("HI") && predicate_result(0) != kNone) {
    set_result(e_->compute(Op::kAdd, 32, e_->compute(Op::kShiftLeft, 32, value(0), amount), value(1)));
    return e_->clobber(predicate_result(0));
  }
  Operand shifted;
  if (!line_.has("HI")) {
    shifted = e_->compute(Op::kShiftLeft, 32, value(0), amount);
  } else if (input(0).negated) {
    shifted = e_->compute(Op::kOpaque, 32);
  } else if (line_.has("SX32")) {
    shifted = e_->compute(Op::kShiftRightSigned, 32, value(0), e_->compute(Op::kSub, 32, e_->constant(32), amount));
  } else {
    shifted = e_->funnel_shift(true, true, value(0), value(2), amount);
  }
  sum(std::span(inputs_).subspan(1, 1), shifted);
}

void SassLowering::logic() {
  const Operand bits =
      e_->compute(Op::kResize, 32, e_->truth_table(input(3).value, 32, {value(0), value(1), value(2)}));
  if (predicate_result(0) != kNone) {
    const Operand nonzero = e_->compare(Relation::kNotEqual, 32, false, bits, e_->constant(0));
    e_->assign(predicate_result(0), e_->compute(line_.has("PAND") ? Op::kAnd : Op::kOr, 1, nonzero, condition(0)));
  }
  set_result(bits);
}

void SassLowering::predicate_logic() {
  if (line_.operands.size() != 7) return opaque();
  std::array<Operand, 3> bits;
  for (int i = 0; i < 3; ++i) {
    const SassOperand& operand = line_.operands[2 + i];  // A register gives its sign.
    bits[i] = operand.kind == SassOperand::kPredicate ? e_->compute(Op::kResize, 1, word(operand))
                                                      : e_->with(Op::kLessSigned, 32, word(operand), 0);
    if (operand.kind == SassOperand::kPredicate && operand.reg % 8 == 7) bits[i] = e_->constant(!operand.inverted);
  }
  for (int i = 0; i < 2; ++i) {
    if (predicate_result(i) != kNone)
      e_->assign(predicate_result(i), e_->truth_table(line_.operands[5 + i].value, 1, bits));
  }
}

void SassLowering::shift() {
  const bool left = line_.has("L"), high = line_.has("HI"), wrap = line_.has("W");
  const Op op = left ? Op::kShiftLeft : line_.has("S32") || line_.has("S64") ? Op::kShiftRightSigned : Op::kShiftRight;
  const int width = integer_width();
  const Operand amount = wrap ? e_->with(Op::kAnd, 32, value(1), width - 1) : value(1);
  if (left != high) return set_result(e_->compute(op, 32, value(left ? 0 : 2), amount));
  if (width == 32) return set_result(e_->funnel_shift(left, wrap, value(0), value(2), amount));
  const Operand shifted = e_->compute(op, 64, e_->compute(Op::kPack, 64, value(0), value(2)), amount);
  set_result(high ? e_->high_word(shifted) : shifted);
}

void SassLowering::select() {
  if (line_.opcode == "FSEL" && (input(0).negated || input(1).negated)) return opaque();
  const int words = integer_width() / 32;
  Operand chosen[2];
  for (int i = 0; i < words; ++i)
    chosen[i] = e_->compute(Op::kSelect, 32, condition(0), word(input(0), i), word(input(1), i));
  for (int i = 0; i < words; ++i) e_->assign(result(i), chosen[i]);
}

void SassLowering::compare() {
  constexpr std::string_view kNames[] = {"EQ", "NE", "LT", "LE", "GT", "GE"};
  int index = 0;
  while (index < 6 && !line_.has(kNames[index])) ++index;
  if (index == 6) return opaque();
  const auto relation = static_cast<Relation>(index);
  const int width = integer_width();
  const bool is_signed = !line_.has("U32") && !line_.has("U64");
  const Operand a = value(0, width), b = value(1, width);
  Operand holds = e_->compare(relation, width, is_signed, a, b);
  if (line_.has("EX")) {  // These are the high words. Where they are equal, the low words' result decides.
    holds = relation == Relation::kEqual ? e_->compute(Op::kAnd, 1, holds, condition(1))
            : relation == Relation::kNotEqual
                ? e_->compute(Op::kOr, 1, holds, condition(1))
                : e_->compute(Op::kSelect, 1, e_->compute(Op::kEqual, 32, a, b), condition(1), holds);
  }
  const Op combine = line_.has("OR") ? Op::kOr : line_.has("XOR") ? Op::kXor : Op::kAnd;
  const Operand first = e_->compute(combine, 1, holds, condition(0));
  if (predicate_result(1) != kNone)
    e_->assign(predicate_result(1), e_->compute(combine, 1, e_->invert(1, holds), condition(0)));
  e_->assign(predicate_result(0), first);
}

void SassLowering::extreme() {
  if (is_packed(line_) || inputs_.size() < 2) return opaque();
  const int width = integer_width();
  const bool is_signed = !line_.has("U32") && !line_.has("U64");
  Operand best = value(0, width);
  size_t next = 1;
  if (line_.opcode == "VIADDMNMX") best = e_->compute(Op::kAdd, 32, best, value(next++));
  for (; next < inputs_.size(); ++next) {
    const Operand other = value(next, width);
    best = e_->compute(Op::kSelect, width, condition(0), e_->extreme(true, width, is_signed, best, other),
                       e_->extreme(false, width, is_signed, best, other));
  }
  set_result(best, width);
  for (int i = 0; i < 2; ++i) e_->clobber(predicate_result(i));
}

void SassLowering::absolute() { set_result(e_->absolute(32, value(0))); }

void SassLowering::permute() {
  set_result(line_.modifiers.empty() ? e_->permute(value(0), value(2), value(1)) : Operand{});
}

void SassLowering::extend() {
  const bool is_signed = !line_.has("U32");
  if (const int64_t bits = input(1).kind == SassOperand::kNumber ? input(1).value : 0; bits >= 1 && bits <= 31) {
    return set_result(is_signed ? e_->extend(value(0), static_cast<int>(bits), 32, true)
                                : e_->with(Op::kAnd, 32, value(0), (1U << bits) - 1));
  }
  // Debug builds compute the field's length.
  const Operand bits =
      line_.has("W") ? e_->with(Op::kAnd, 32, value(1), 31) : e_->extreme(true, 32, false, value(1), e_->constant(32));
  const Operand rest = e_->compute(Op::kSub, 32, e_->constant(32), bits);
  set_result(e_->compute(is_signed ? Op::kShiftRightSigned : Op::kShiftRight, 32,
                         e_->compute(Op::kShiftLeft, 32, value(0), rest), rest));
}

void SassLowering::special_register() {
  constexpr std::pair<std::string_view, Builtin> kNames[] = {
      {"SR_TID.X", kThreadX},  {"SR_TID.Y", kThreadY},
      {"SR_TID.Z", kThreadZ},  {"SR_CTAID.X", kBlockX},
      {"SR_CTAID.Y", kBlockY}, {"SR_CTAID.Z", kBlockZ},
      {"SR_LANEID", kLane},    {"SR_CgaCtaId", kClusterRank},
      {"SR_SWINHI", kWindow},  {"SR_VIRTUALSMID", kMultiprocessor}};
  const std::string_view name = input(0).name;
  Operand value = name == "SRZ" || name == "SR_SWINLO" ? e_->constant(0) : Operand{};
  for (const auto& [known, builtin] : kNames) {
    if (name == known) value = Emitter::symbol(builtin);
  }
  const int words = !line_.opcode.starts_with('C') || line_.has("32") ? 1 : line_.has("128") ? 4 : 2;
  for (int i = 0; i < words; ++i) e_->assign(result(i), value);
}

void SassLowering::to_uniform() {
  const Operand copied = e_->compute(Op::kResize, 32, value(0));
  e_->clobber(predicate_result(0));
  // In a loop that serves a warp's threads in turn, one of them always passes the guard.
  if (!predicate_results_.empty()) e_->set_guard({});
  if (result() != kNone) e_->emit(Op::kMove, 32, result(), copied, {}, {}, kToWholeWarp);
}

void SassLowering::shuffle() {
  const bool by_lane = line_.has("IDX") && (input(2).kind != SassOperand::kNumber || input(2).value == 31);
  set_result(e_->compute(Op::kShuffle, 32, value(0), by_lane ? value(1) : Operand{}));
  e_->clobber(predicate_result(0));
}

void SassLowering::reduce() {
  const bool keeps_common_bits = !line_.has("SUM") && !line_.has("XOR") && !line_.has("F32");
  set_result(keeps_common_bits ? e_->compute(Op::kShuffle, 32, value(0)) : Operand{});
}

void SassLowering::vote() {
  const SassOperand* outcome = nullptr;
  if (const size_t count = line_.operands.size(); count >= 2) outcome = &line_.operands[count - 2];
  if (outcome && outcome->kind == SassOperand::kPredicate && outcome->reg % 8 != 7) {
    const Op op = line_.has("ALL") ? Op::kVoteAll : Op::kVoteAny;
    e_->assign(outcome->reg, line_.has("EQ") ? Operand{} : e_->compute(op, 1, word(line_.operands.back())));
  }
  e_->clobber(result());
}

void SassLowering::elect() {
  const bool whole_warp = !e_->guard() && !line_.operands.empty() && line_.operands.back().reg == kTrue;
  e_->assign(predicate_result(0), whole_warp ? Emitter::symbol(kElected) : Operand{});
  e_->clobber(result());
}

void SassLowering::pack_predicates() {
  if (input(2).kind != SassOperand::kNumber) return opaque();
  const uint32_t first = line_.opcode == "P2R" ? kFirstPredicate : kFirstUniformPredicate;
  const int shift = line_.has("B1") ? 8 : line_.has("B2") ? 16 : line_.has("B3") ? 24 : 0;
  const uint64_t mask = input(2).value & 0x7f;
  Operand packed = e_->with(Op::kAnd, 32, value(1), ~(mask << shift));
  for (int i = 0; i < 7; ++i) {
    if (!(mask >> i & 1)) continue;
    const Operand bit =
        e_->compute(Op::kSelect, 32, Emitter::reg(first + i), e_->constant(1U << (shift + i)), e_->constant(0));
    packed = e_->compute(Op::kOr, 32, packed, bit);
  }
  set_result(packed);
}

void SassLowering::unpack_predicates() {
  const uint32_t first = line_.opcode == "R2P" ? kFirstPredicate : kFirstUniformPredicate;
  const uint64_t mask = input(2).kind == SassOperand::kNumber ? input(2).value : 0x7f;
  for (int i = 0; i < 7; ++i) {
    if (!(mask >> i & 1)) continue;
    const Operand bit = e_->with(Op::kAnd, 32, value(1), 1U << (8 * input(1).byte + i));
    e_->assign(first + i, e_->compare(Relation::kNotEqual, 32, false, bit, e_->constant(0)));
  }
}

}  // namespace plumb::check
