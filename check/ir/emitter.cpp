#include "ir/emitter.hpp"

namespace plumb::check {
namespace {

// The truth table with one input held at a value.
unsigned cofactor(unsigned table, int input, bool value) {
  constexpr unsigned kWhereTrue[] = {0xf0, 0xcc, 0xaa};
  const int distance = 4 >> input;
  const unsigned half = value ? (table & kWhereTrue[input]) >> distance : table & ~kWhereTrue[input] & 0xff;
  return half | half << distance;
}

}  // namespace

uint32_t Emitter::add_register(int width) {
  function_.register_widths.push_back(width);
  return function_.register_widths.size() - 1;
}

void Emitter::begin(uint32_t place, uint32_t offset) {
  prototype_ = {.place = place, .offset = offset};
  temporaries_used_ = 0;
}

void Emitter::set_guard(Operand guard, bool per_warp) {
  prototype_.guard = guard;
  prototype_.per_warp = per_warp;
}

Operand Emitter::constant(uint64_t value) {
  if (value < 1U << 29) return {Operand::kImmediate, static_cast<uint32_t>(value)};
  function_.constants.push_back(value);
  return {Operand::kPooled, static_cast<uint32_t>(function_.constants.size() - 1)};
}

std::optional<uint64_t> Emitter::value_of(Operand operand) const {
  if (operand.kind == Operand::kImmediate) return uint64_t{operand.index};
  if (operand.kind == Operand::kPooled) return function_.constants[operand.index];
  return std::nullopt;
}

void Emitter::emit(Op op, int width, uint32_t result, Operand a, Operand b, Operand c, uint32_t extra) {
  Instruction& instruction = function_.code.emplace_back(prototype_);
  instruction.op = op;
  instruction.width = width;
  instruction.result = result;
  instruction.a = a;
  instruction.b = b;
  instruction.c = c;
  instruction.extra = extra;
}

void Emitter::assign(uint32_t result, Operand value) {
  if (result != kNone) emit(Op::kMove, function_.register_widths[result], result, value);
}

void Emitter::clobber(uint32_t result) {
  if (result != kNone) emit(Op::kOpaque, function_.register_widths[result], result);
}

void Emitter::access(const Access& access, Operand address, Operand high, Operand data) {
  function_.accesses.push_back(access);
  emit(Op::kAccess, 64, kNone, address, high, data, function_.accesses.size() - 1);
}

void Emitter::matrix_operand(Operand descriptor) {
  access({.use = Use::kMatrixOperand, .space = Space::kShared, .alignment = 1},
         with(Op::kShiftLeft, 32, with(Op::kAnd, 32, descriptor, 0x3fff), 4));
}

void Emitter::sync(Sync kind, Operand a, Operand b, Operand c, uint32_t result) {
  emit(Op::kSync, 32, result, a, b, c, static_cast<uint32_t>(kind));
}

Operand Emitter::compute(Op op, int width, Operand a, Operand b, Operand c, uint32_t extra) {
  if (temporaries_used_ == temporaries_.size()) temporaries_.push_back(add_register(0));
  const uint32_t result = temporaries_[temporaries_used_++];
  emit(op, width, result, a, b, c, extra);
  return reg(result);
}

Operand Emitter::extend(Operand a, int from, int to, bool is_signed) {
  if (is_signed && from < to) return compute(Op::kSignExtend, to, a, {}, {}, from);
  return compute(Op::kResize, to, from < to ? compute(Op::kResize, from, a) : a);
}

Operand Emitter::compare(Relation relation, int width, bool is_signed, Operand a, Operand b) {
  const Op less = is_signed ? Op::kLessSigned : Op::kLessUnsigned;
  switch (relation) {
    case Relation::kEqual:
      return compute(Op::kEqual, width, a, b);
    case Relation::kNotEqual:
      return invert(1, compute(Op::kEqual, width, a, b));
    case Relation::kLess:
      return compute(less, width, a, b);
    case Relation::kLessEqual:
      return invert(1, compute(less, width, b, a));
    case Relation::kGreater:
      return compute(less, width, b, a);
    default:
      return invert(1, compute(less, width, a, b));
  }
}

Operand Emitter::extreme(bool minimum, int width, bool is_signed, Operand a, Operand b) {
  return compute(Op::kSelect, width, compare(Relation::kLess, width, is_signed, a, b), minimum ? a : b,
                 minimum ? b : a);
}

Operand Emitter::absolute(int width, Operand a) {
  return compute(Op::kSelect, width, with(Op::kLessSigned, width, a, 0), compute(Op::kSub, width, constant(0), a), a);
}

// Peels off one input at a time, so that masks and tests come out as the ands and ors that were written.
Operand Emitter::truth_table(unsigned table, int width, std::array<Operand, 3> inputs) {
  const uint64_t ones = UINT64_MAX >> (64 - width);
  table &= 0xff;
  for (int i = 0; i < 3; ++i) {
    const auto value = value_of(inputs[i]);
    if (value && ((*value & ones) == 0 || (*value & ones) == ones)) table = cofactor(table, i, (*value & ones) != 0);
  }
  if (table == 0 || table == 0xff) return constant(table ? ones : 0);
  const auto rest = [&](unsigned part) { return truth_table(part, width, inputs); };
  int undivided = 0;
  for (int i = 0; i < 3; ++i) {
    const unsigned off = cofactor(table, i, false), on = cofactor(table, i, true);
    if (off == on) continue;
    if (off == 0 && on == 0xff) return inputs[i];
    if (off == 0) return compute(Op::kAnd, width, inputs[i], rest(on));
    if (on == 0xff) return compute(Op::kOr, width, inputs[i], rest(off));
    if (on == 0) return compute(Op::kAnd, width, invert(width, inputs[i]), rest(off));
    if (off == 0xff) return compute(Op::kOr, width, invert(width, inputs[i]), rest(on));
    if ((off ^ on) == 0xff) return compute(Op::kXor, width, inputs[i], rest(off));
    if (undivided == 0 || value_of(inputs[i])) undivided = i + 1;
  }
  const int i = undivided - 1;
  const Operand on = compute(Op::kAnd, width, inputs[i], rest(cofactor(table, i, true)));
  const Operand off = compute(Op::kAnd, width, invert(width, inputs[i]), rest(cofactor(table, i, false)));
  return compute(Op::kOr, width, on, off);
}

Operand Emitter::permute(Operand low, Operand high, Operand selector) {
  const auto nibbles = value_of(selector);
  if (!nibbles) return compute(Op::kOpaque, 32);
  const auto nibble = [&](int byte) { return static_cast<int>(*nibbles >> 4 * byte & 15); };
  Operand result = constant(0);
  for (int byte = 0, run = 1; byte < 4; byte += run) {
    const int from = nibble(byte);
    Operand part = with(Op::kShiftRight, 32, from & 4 ? high : low, 8 * (from & 3));
    run = 1;
    if (from & 8) part = with(Op::kShiftRightSigned, 32, with(Op::kShiftLeft, 32, part, 24), 31);
    while (from < 8 && byte + run < 4 && (from & 3) + run < 4 && nibble(byte + run) == from + run) ++run;
    part = with(Op::kShiftLeft, 32, with(Op::kAnd, 32, part, (uint64_t{1} << 8 * run) - 1), 8 * byte);
    result = compute(Op::kOr, 32, result, part);
  }
  return result;
}

// The high word of a left shift, or the low word of a right shift, by at most 32.
Operand Emitter::funnel_shift(bool left, bool wrap, Operand low, Operand high, Operand amount) {
  amount = wrap ? with(Op::kAnd, 32, amount, 31) : extreme(true, 32, false, amount, constant(32));
  const Operand rest = compute(Op::kSub, 32, constant(32), amount);
  const Operand upper = compute(Op::kShiftLeft, 32, high, left ? amount : rest);
  return compute(Op::kOr, 32, upper, compute(Op::kShiftRight, 32, low, left ? rest : amount));
}

void Emitter::finish() {
  begin(kNone, prototype_.offset);
  control(Op::kReturn);
  auto& code = function_.code;
  for (const Instruction& instruction : code) {
    if (instruction.op == Op::kJump) code[instruction.extra].leader = true;
  }
  for (const auto& table : function_.jump_tables) {
    for (const uint32_t target : table) code[target].leader = true;
  }
  code.shrink_to_fit();
}

}  // namespace plumb::check
