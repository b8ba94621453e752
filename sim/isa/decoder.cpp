#include "isa/decoder.hpp"

#include <algorithm>

#include "isa/decode.hpp"

namespace plumb::sim {
namespace {

using Kind = Type::Kind;

// Where an opcode is in two, the earlier family takes only its own forms.
constexpr bool (*kFamilies[])(Decoder&) = {
    decode_move,       decode_compare, decode_convert, decode_async_store, decode_load_store, decode_atomic,
    decode_tensor_map, decode_control, decode_shuffle, decode_barrier,     decode_mbarrier,   decode_bulk_copy,
    decode_async_copy, decode_mma,     decode_wgmma,   decode_tcgen05,     decode_floating,   decode_integer};

constexpr std::pair<std::string_view, Format> kFormatNames[] = {
    {"f32", Format::f32},     {"f16", Format::f16},    {"bf16", Format::bf16}, {"f64", Format::f64},
    {"tf32", Format::tf32},   {"e4m3", Format::e4m3},  {"e5m2", Format::e5m2}, {"e2m1", Format::e2m1},
    {"ue4m3", Format::ue4m3}, {"ue8m0", Format::ue8m0}};

std::optional<Type> type_named(std::string_view name) {
  if (name == "pred") return Type{Kind::predicate, 1};
  const int count = name.ends_with("x2") ? 2 : 1;
  if (count == 2) name.remove_suffix(2);
  for (const auto& [text, format] : kFormatNames) {
    if (name == text) return Type{Kind::real, bits_of(format), count, format};
  }
  if (name.empty() || (name[0] != 'b' && name[0] != 'u' && name[0] != 's')) return std::nullopt;
  const Kind kind = name[0] == 's' ? Kind::signed_integer : Kind::unsigned_integer;
  int bits = 8;
  for (const std::string_view width : {"8", "16", "32", "64"}) {
    if (name.substr(1) == width) return Type{kind, bits, count};
    bits *= 2;
  }
  return std::nullopt;
}

}  // namespace

void decode(Gpu& gpu, Program& program, std::uint32_t pc) {
  Decoder decoder(gpu, program, pc);
  if (std::ranges::none_of(kFamilies, [&](auto family) { return family(decoder); })) decoder.refuse();
  decoder.finish();
}

Decoder::Decoder(Gpu& gpu, Program& program, std::uint32_t pc)
    : gpu_(gpu), program_(program), pc_(pc), arguments_(listing().arguments_of(listing().statements[pc])) {
  const std::string_view opcode = this->opcode();
  for (std::size_t at = 0, end = 0; at != std::string_view::npos; at = opcode.find_first_not_of(". \t\n", end)) {
    end = opcode.find_first_of(". \t\n", at);
    modifiers_.push_back(opcode.substr(at, end - at));
  }
  root_ = modifiers_.front();
  modifiers_.erase(modifiers_.begin());
}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

void Decoder::expect(std::initializer_list<std::string_view> modifiers) {
  if (!std::ranges::all_of(modifiers, [&](std::string_view modifier) { return take(modifier); })) refuse();
}

int Decoder::take_one_of(std::initializer_list<std::string_view> modifiers) {
  const auto* found = std::ranges::find_if(modifiers, [&](std::string_view modifier) { return take(modifier); });
  return found == modifiers.end() ? -1 : static_cast<int>(found - modifiers.begin());
}

std::string_view Decoder::take_prefixed(std::string_view prefix) {
  for (const std::string_view modifier : modifiers_) {
    if (modifier.starts_with(prefix) && take(modifier)) return modifier.substr(prefix.size());
  }
  return {};
}

Type Decoder::take_type() {
  for (const std::string_view modifier : modifiers_) {
    if (const std::optional<Type> type = type_named(modifier); type && take(modifier)) return *type;
  }
  refuse();
}

std::optional<Type> Decoder::last_type() const {
  return modifiers_.empty() ? std::nullopt : type_named(modifiers_.back());
}

Space Decoder::take_space() {
  if (take_one_of({"shared", "shared::cta", "shared::cluster"}) >= 0) return Space::shared;
  if (take("global")) return Space::global;
  if (take_one_of({"param", "param::entry", "param::func"}) >= 0) return Space::parameter;
  if (take("local")) return Space::local;
  return take("const") ? Space::constant : Space::generic;
}

const Argument& Decoder::argument(std::size_t index) const {
  if (index >= arguments_.size()) refuse();
  return arguments_[index];
}

const Term& Decoder::term(std::size_t index, std::size_t position) const {
  if (position >= argument(index).terms) refuse();
  return listing().terms_of(argument(index))[position];
}

std::uint64_t Decoder::immediate(std::size_t index, std::size_t position) const {
  if (term(index, position).kind != Term::Kind::literal) refuse();
  return term(index, position).value;
}

Value Decoder::value(std::size_t index, int bytes, std::size_t position) {
  const Term& given = term(index, position);
  if (given.kind == Term::Kind::literal || given.kind == Term::Kind::local) {
    return program_.constant(bytes == 0 && given.value != 0 ? kAllLanes : given.value, bytes);
  }
  if (given.kind != Term::Kind::reg) refuse();
  Value result = program_.value_of(given.value);
  if (given.value == Listing::kSink) result.bytes = bytes;
  if (result.bytes != bytes) refuse();
  result.negated = given.negated;
  return result;
}

Value Decoder::any(std::size_t index, std::size_t position) {
  const Term& given = term(index, position);
  return value(index, given.kind == Term::Kind::reg && listing().registers[given.value].bytes == 4 ? 4 : 8, position);
}

std::vector<Value> Decoder::words(std::size_t index) {
  std::vector<Value> values(argument(index).terms);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = word(index, i);
  return values;
}

std::vector<Value> Decoder::list(std::size_t index) {
  std::vector<Value> values(argument(index).terms);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = any(index, i);
  return values;
}

Value Decoder::second_predicate(std::size_t index) {
  return argument(index).terms > 1 ? predicate(index, 1) : program_.value_of(Listing::kSink);
}

void Decoder::converge(Value members) {
  program_.code[pc_].converges = true;
  program_.code[pc_].members = members;
}

void Decoder::do_nothing() {
  run([](Warp& /*warp*/, Lanes /*lanes*/) {});
}

void Decoder::set_action(const Action* action) { action_.reset(action); }

Synchronisation& Decoder::synchronisation() {
  const Statement& statement = listing().statements[pc_];
  std::string name(statement.opcode);
  for (const std::string& line : listing().lines_of(statement)) name += concat(" ", line);
  Synchronisation& site = gpu_.synchronisations[name];
  site.is_deleted = gpu_.settings.deleted.contains(name);
  return site;
}

void Decoder::refuse() const { fail(Fault::not_simulated, "this form of ", root_); }

void Decoder::finish() {
  if (!modifiers_.empty()) fail(Fault::not_simulated, "the modifier .", modifiers_.front());
  Instruction& instruction = program_.code[pc_];
  instruction.action = std::move(action_);
  instruction.is_plain = !instruction.converges && !instruction.names_accumulator;
  gpu_.forms.emplace(opcode());
}

}  // namespace plumb::sim
