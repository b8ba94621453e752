// Appends instructions to a function, and spells the idioms that PTX and SASS share.
#pragma once

#include <optional>

#include "ir/ir.hpp"

namespace plumb::check {

enum class Relation : uint8_t { kEqual, kNotEqual, kLess, kLessEqual, kGreater, kGreaterEqual };

class Emitter {
 public:
  explicit Emitter(Function& function) : function_(function) {}

  Function& function() { return function_; }
  uint32_t position() const { return function_.code.size(); }
  uint32_t add_register(int width);

  // Starts a source instruction. The temporaries of the one before are gone.
  void begin(uint32_t place, uint32_t offset);
  void set_guard(Operand guard, bool per_warp = false);
  Operand guard() const { return prototype_.guard; }

  static Operand reg(uint32_t index) { return {Operand::kRegister, index}; }
  static Operand symbol(uint32_t index) { return {Operand::kSymbol, index}; }
  Operand constant(uint64_t value);
  std::optional<uint64_t> value_of(Operand operand) const;

  void emit(Op op, int width, uint32_t result, Operand a = {}, Operand b = {}, Operand c = {}, uint32_t extra = 0);
  void assign(uint32_t result, Operand value);
  void clobber(uint32_t result);
  void access(const Access& access, Operand address, Operand high = {}, Operand data = {});
  // Of the tile that a descriptor of wgmma or tcgen05 starts at.
  void matrix_operand(Operand descriptor);
  void sync(Sync kind, Operand a = {}, Operand b = {}, Operand c = {}, uint32_t result = kNone);
  void control(Op op, uint32_t extra = 0) { emit(op, 1, kNone, {}, {}, {}, extra); }

  // Each of these returns a temporary, or one of its operands.
  Operand compute(Op op, int width, Operand a = {}, Operand b = {}, Operand c = {}, uint32_t extra = 0);
  Operand with(Op op, int width, Operand a, uint64_t b) { return compute(op, width, a, constant(b)); }
  Operand offset(int width, Operand base, int64_t bytes) { return bytes ? with(Op::kAdd, width, base, bytes) : base; }
  Operand invert(int width, Operand a) { return with(Op::kXor, width, a, UINT64_MAX); }
  Operand extend(Operand a, int from, int to, bool is_signed);
  Operand high_word(Operand a) { return compute(Op::kResize, 32, with(Op::kShiftRight, 64, a, 32)); }
  Operand compare(Relation relation, int width, bool is_signed, Operand a, Operand b);
  Operand extreme(bool minimum, int width, bool is_signed, Operand a, Operand b);
  Operand absolute(int width, Operand a);
  Operand truth_table(unsigned table, int width, std::array<Operand, 3> inputs);
  Operand permute(Operand low, Operand high, Operand selector);
  Operand funnel_shift(bool left, bool wrap, Operand low, Operand high, Operand amount);

  // Ends the function, and marks where its jumps land.
  void finish();

 private:
  Function& function_;
  Instruction prototype_;
  std::vector<uint32_t> temporaries_;
  size_t temporaries_used_ = 0;
};

}  // namespace plumb::check
