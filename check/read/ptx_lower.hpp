// Turns one PTX instruction, other than a jump, into IR.
#pragma once

#include "read/ptx_lexer.hpp"
#include "read/ptx_names.hpp"
#include "read/ptx_opcode.hpp"

namespace plumb::check {

class PtxLowering {
 public:
  PtxLowering(const Module& module, PtxNames& names, Emitter& emitter, const PtxOpcode& opcode,
              const PtxOperands& operands)
      : module_(module), names_(names), e_(emitter), opcode_(opcode), operands_(operands) {}

  void lower();

 private:
  size_t count(size_t operand) const { return operand < operands_.list.size() ? operands_.list[operand].count : 0; }
  char bracket(size_t operand) const {
    return operand < operands_.list.size() ? operands_.list[operand].bracket : '\0';
  }
  // Absent, which reads as unknown, if there is no such operand.
  Operand source(size_t operand, size_t element = 0);
  uint32_t target(size_t element = 0);
  void clobber_targets();

  // In ptx_arithmetic.cpp.
  Operand arithmetic();
  Operand multiply();
  Operand bit_field();
  void move();
  void compare();
  void shuffle();

  // In ptx_memory.cpp.
  size_t memory_operand(int nth = 0) const;
  void access(Access site, Operand address, Operand data = {});
  void access(Use use, Space space, int alignment, int nth = 0);
  void replace_in_map();
  void copy_group();
  void tensor_core();
  void load_or_store();
  void asynchronous_store();
  void matrix();
  void copy();
  void bulk_copy();
  void mbarrier();
  void barrier();
  void addressed();

  const Module& module_;
  PtxNames& names_;
  Emitter& e_;
  const PtxOpcode& opcode_;
  const PtxOperands& operands_;
};

}  // namespace plumb::check
