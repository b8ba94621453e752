#include "read/ptx_names.hpp"

#include <algorithm>
#include <charconv>

namespace plumb::check {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool looks_numbered(std::string_view name) { return name.starts_with('%') && is_digit(name.back()); }

}  // namespace

PtxNames::PtxNames(uint64_t dense_budget) : dense_budget_(dense_budget) {
  // In the order of Builtin. No register holds kElected.
  uint32_t builtin = 0;
  for (const char* name : {"%tid.x",           "%tid.y",           "%tid.z",       "%laneid",      "",
                           "%ntid.x",          "%ntid.y",          "%ntid.z",      "%ctaid.x",     "%ctaid.y",
                           "%ctaid.z",         "%nctaid.x",        "%nctaid.y",    "%nctaid.z",    "%cluster_ctarank",
                           "%cluster_ctaid.x", "%cluster_ctaid.y", "%clusterid.x", "%clusterid.y", "%smid"}) {
    if (*name) declare_symbol(name, builtin);
    ++builtin;
  }
  declare({.name = "WARP_SZ", .single = {Operand::kImmediate, 32}});
}

void PtxNames::declare(Declaration declaration) {
  auto& table = declaration.count ? ranges_ : singles_;
  uint32_t& visible = table.try_emplace(declaration.name, kNone).first->second;
  if (declaration.count) recent_ranges_ = {};
  lookalikes_ += !declaration.count && looks_numbered(declaration.name);
  declaration.hidden = visible;
  visible = declarations_.size();
  declarations_.push_back(std::move(declaration));
}

void PtxNames::declare_registers(std::string_view name, int width, uint64_t count) {
  const uint64_t dense = count <= dense_budget_ ? count : 0;
  dense_budget_ -= dense;
  declare({.name = name, .width = width, .count = count, .dense = std::vector<uint32_t>(dense, kNone)});
}

void PtxNames::declare_symbol(std::string_view name, uint32_t symbol) {
  declare({.name = name, .single = Emitter::symbol(symbol)});
}

void PtxNames::drop_to(size_t mark) {
  for (; declarations_.size() > mark; declarations_.pop_back()) {
    const Declaration& last = declarations_.back();
    auto& table = last.count ? ranges_ : singles_;
    if (last.count) recent_ranges_ = {};
    lookalikes_ -= !last.count && looks_numbered(last.name);
    if (last.hidden == kNone) {
      table.erase(last.name);
    } else {
      table[last.name] = last.hidden;
    }
  }
}

uint32_t PtxNames::range_named(std::string_view prefix) {
  if (prefix.empty()) return kNone;
  auto& [name, index] =
      recent_ranges_[(prefix.size() + static_cast<unsigned char>(prefix.back())) % recent_ranges_.size()];
  if (!std::ranges::equal(name, prefix, [](char a, char b) { return a == b; })) {
    const auto range = ranges_.find(prefix);
    name = prefix;
    index = range == ranges_.end() ? kNone : range->second;
  }
  return index;
}

Operand PtxNames::find(std::string_view name, Emitter& emitter) {
  if (const auto single = lookalikes_ == 0 && looks_numbered(name) ? singles_.end() : singles_.find(name);
      single != singles_.end()) {
    Declaration& declaration = declarations_[single->second];
    if (!declaration.single) declaration.single = Emitter::reg(emitter.add_register(declaration.width));
    return declaration.single;
  }
  size_t digits = name.size();
  while (digits > 0 && is_digit(name[digits - 1])) --digits;
  uint32_t number = 0;
  if (std::from_chars(name.data() + digits, name.data() + name.size(), number).ec != std::errc{}) return {};
  uint32_t index = range_named(name.substr(0, digits));
  while (index != kNone && number >= declarations_[index].count) index = declarations_[index].hidden;
  if (index == kNone) return {};
  Declaration& declaration = declarations_[index];
  uint32_t& reg = declaration.dense.empty() ? declaration.sparse.try_emplace(number, kNone).first->second
                                            : declaration.dense[number];
  if (reg == kNone) reg = emitter.add_register(declaration.width);
  return Emitter::reg(reg);
}

}  // namespace plumb::check
