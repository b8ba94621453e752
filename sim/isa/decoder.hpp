// Turns one statement into an action. A family of instructions takes the modifiers that it understands, and any that is
// left over is an error.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "base/fault.hpp"
#include "isa/formats.hpp"
#include "machine/accessor.hpp"

namespace plumb::sim {

struct Type {
  enum class Kind : std::uint8_t { predicate, unsigned_integer, signed_integer, real };

  [[nodiscard]] bool is_real() const { return kind == Kind::real; }
  [[nodiscard]] bool is_signed() const { return kind == Kind::signed_integer; }
  [[nodiscard]] int bytes() const { return bits * count / 8; }
  [[nodiscard]] int stored_bytes() const { return bytes() > 4 ? 8 : 4; }

  /// The low bits of a register, extended as this integer type says.
  [[nodiscard]] std::uint64_t extend(std::uint64_t value) const {
    const int spare = 64 - bits;
    return is_signed() ? static_cast<std::int64_t>(value << spare) >> spare : value << spare >> spare;
  }

  Kind kind;
  int bits;  ///< Of each of `count` values.
  int count = 1;
  Format format = Format::f32;
};

struct Address {
  [[nodiscard]] std::uint64_t at(const Warp& warp, int lane) const {
    const std::uint64_t sum = warp.get(base, lane) + offset;
    return base.bytes == 4 ? static_cast<std::uint32_t>(sum) : sum;
  }

  Value base;
  std::int64_t offset = 0;
};

class Decoder {
 public:
  Decoder(Gpu& gpu, Program& program, std::uint32_t pc);

  [[nodiscard]] std::string_view opcode() const { return listing().statements[pc_].opcode; }
  [[nodiscard]] std::string_view root() const { return root_; }
  [[nodiscard]] bool is(std::string_view root) const { return root_ == root; }
  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] const Listing& listing() const { return program_.listing; }

  bool take(std::string_view modifier);
  void expect(std::initializer_list<std::string_view> modifiers);
  /// The index of the first of these that is there, or -1.
  int take_one_of(std::initializer_list<std::string_view> modifiers);
  /// What follows the prefix, or nothing if no modifier has it.
  std::string_view take_prefixed(std::string_view prefix);
  /// The first that is left.
  Type take_type();
  [[nodiscard]] std::optional<Type> last_type() const;
  Space take_space();
  /// Takes .cta, .cluster, .gpu or .sys. All scopes order alike here.
  void take_scope() { take_one_of({"cta", "cluster", "gpu", "sys"}); }

  [[nodiscard]] std::size_t arguments() const { return arguments_.size(); }
  [[nodiscard]] const Argument& argument(std::size_t index) const;
  [[nodiscard]] const Term& term(std::size_t index, std::size_t position = 0) const;
  [[nodiscard]] std::uint64_t immediate(std::size_t index, std::size_t position = 0) const;

  /// A register or a constant that is stored in this many bytes; 0 for a predicate.
  Value value(std::size_t index, int bytes, std::size_t position = 0);
  Value word(std::size_t index, std::size_t position = 0) { return value(index, 4, position); }
  Value predicate(std::size_t index, std::size_t position = 0) { return value(index, 0, position); }
  /// One of 4 or 8 bytes.
  Value any(std::size_t index, std::size_t position = 0);
  std::vector<Value> words(std::size_t index);
  std::vector<Value> list(std::size_t index);
  Address address(std::size_t index) { return {any(index), argument(index).offset}; }
  /// The second of `a|b`, or a register that nothing reads.
  Value second_predicate(std::size_t index);

  /// The instruction waits for all of these lanes, or of the warp's.
  void converge(Value members);
  void converge() { converge(program_.constant(kAllLanes, 4)); }

  /// `body(Warp&, Lanes)` is the instruction.
  template <class Body>
  void run(Body body) {
    struct Bound final : Action {
      explicit Bound(Body&& bound) : body(std::move(bound)) {}
      void operator()(Warp& warp, Lanes lanes) const override { body(warp, lanes); }
      Body body;
    };
    set_action(new Bound(std::move(body)));
  }
  void do_nothing();

  /// Makes this a wait, barrier or fence that a test may delete.
  Synchronisation& synchronisation();

  template <class Body>
  void run_unless_deleted(Body body) {
    run([site = &synchronisation(), body](Warp& warp, Lanes lanes) {
      site->has_run = true;
      if (!site->is_deleted) body(warp, lanes);
    });
  }

  [[noreturn]] void refuse() const;

  /// Once a family has given the action.
  void finish();

 private:
  void set_action(const Action* action);

  Gpu& gpu_;
  Program& program_;
  std::uint32_t pc_;
  std::span<const Argument> arguments_;
  std::string_view root_;
  std::vector<std::string_view> modifiers_;
  std::unique_ptr<const Action> action_;
};

// Each family returns false for an instruction that is not its own.
bool decode_move(Decoder& decoder);
bool decode_compare(Decoder& decoder);
bool decode_convert(Decoder& decoder);
bool decode_async_store(Decoder& decoder);
bool decode_load_store(Decoder& decoder);
bool decode_atomic(Decoder& decoder);
bool decode_control(Decoder& decoder);
bool decode_shuffle(Decoder& decoder);
bool decode_barrier(Decoder& decoder);
bool decode_mbarrier(Decoder& decoder);
bool decode_tensor_map(Decoder& decoder);
bool decode_bulk_copy(Decoder& decoder);
bool decode_async_copy(Decoder& decoder);
bool decode_mma(Decoder& decoder);
bool decode_wgmma(Decoder& decoder);
bool decode_tcgen05(Decoder& decoder);
bool decode_floating(Decoder& decoder);
bool decode_integer(Decoder& decoder);

}  // namespace plumb::sim
