// Turns one SASS instruction, other than a jump, into IR.
#pragma once

#include <span>

#include "ir/emitter.hpp"
#include "read/cubin.hpp"
#include "read/sass_syntax.hpp"

namespace plumb::check {

class SassLowering {
 public:
  SassLowering(Module& module, const Cubin& cubin, const SassLine& line)
      : module_(module), cubin_(cubin), line_(line) {}

  void begin_function(Emitter& emitter, uint32_t parameter_base, std::span<const uint32_t> bank_2);
  // Sets the line's guard, and returns false if the instruction never runs.
  bool begin_line();
  void lower();
  Operand word(const SassOperand& operand, int index = 0);
  // Stands in for a call of the compiler's own 64-bit division, if that is what the name is.
  bool lower_library_call(std::string_view name);
  // The function whose address the register was just given from the address table, or nothing.
  std::string callee_in(const SassOperand& operand) const;

  struct TableLookup {
    Operand index;
    std::span<const uint32_t> words;  // from the table's start to the end of its bank
  };
  // How the register was just loaded from one of the compiler's tables, if it was.
  TableLookup lookup_in(const SassOperand& operand) const;

 private:
  using Handler = void (SassLowering::*)();
  static Handler handler(std::string_view opcode);

  // In sass_operands.cpp.
  void sort_operands();
  uint16_t note_unknown(const std::string& name);
  bool track_lookup();
  int64_t literal_of(const SassOperand& operand) const;
  const SassOperand& input(size_t i) const;
  Operand value(size_t i) { return word(input(i)); }
  Operand plain(const SassOperand& operand, int index = 0);
  Operand pair(const SassOperand& operand);
  Operand value(size_t i, int width) { return width == 64 ? pair(input(i)) : value(i); }
  Operand condition(size_t i);
  Operand address(const SassOperand& operand);
  Operand variable(std::string_view name);
  Operand driver_slot(int64_t offset);
  Operand bank_word(const SassOperand& operand, int index, int bytes, bool is_site);
  uint32_t result(int index = 0) const;
  uint32_t predicate_result(size_t i) const;
  void set_result(Operand value, int width = 32);
  int integer_width() const;
  int opaque_words() const;
  void opaque();
  void nothing() {}

  // In sass_arithmetic.cpp.
  void move();
  void half_constant();
  void add();
  void sum(std::span<const SassOperand* const> terms, Operand first);
  void multiply_add();
  Operand divisor_behind(const SassOperand& operand) const;
  Operand track_reciprocal();
  void shift_add();
  void logic();
  void predicate_logic();
  void shift();
  void select();
  void compare();
  void extreme();
  void absolute();
  void permute();
  void extend();
  void special_register();
  void to_uniform();
  void shuffle();
  void reduce();
  void vote();
  void elect();
  void pack_predicates();
  void unpack_predicates();

  // In sass_memory.cpp.
  const SassOperand& memory(int nth = 0) const;
  int access_bytes() const;
  Space space() const;
  bool has_unknown_size() const;
  void access(Access site, int nth = 0, Operand data = {});
  void load();
  void load_constant();
  void store();
  void atomic();
  void query_space();
  void texture();
  void matrix();
  void copy();
  void bulk_size(size_t i, uint16_t unit);
  void bulk_copy();
  void tensor_copy();
  void cache_control();
  void signal(Operand bytes, Operand source);
  void asynchronous_store();
  void uniform_store();
  void mbarrier();
  void mbarrier_arrive();
  void copy_groups();
  void fence();
  void tensor_core();
  void barrier();
  void synchronise();

  Module& module_;
  const Cubin& cubin_;
  const SassLine& line_;
  Emitter* e_ = nullptr;
  uint32_t parameter_base_ = 0;
  std::span<const uint32_t> bank_2_;
  uint32_t looked_up_ = kNone;  // the register that holds the result of lookup_
  TableLookup lookup_;
  std::vector<bool> written_;      // the registers that the function has written so far
  std::vector<int64_t> literals_;  // the number last moved into each register, or the address table's offset
  std::vector<Operand> divisors_;  // for each register that holds a step towards a reciprocal, of what
  std::unordered_map<std::string, uint32_t> variables_;

  // The operands by role: `OP [predicates], result, [predicates], inputs, [conditions]`.
  const SassOperand* result_ = nullptr;
  std::vector<const SassOperand*> predicate_results_, inputs_, conditions_;
};

}  // namespace plumb::check
