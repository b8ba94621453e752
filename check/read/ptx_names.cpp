#include "read/ptx_names.hpp"

#include <charconv>

namespace plumb::check {

PtxNames::PtxNames() {
  // In the order of Builtin. No register holds kElected.
  uint32_t builtin = 0;
  for (const char* name : {"%tid.x", "%tid.y", "%tid.z", "%laneid", "", "%ntid.x", "%ntid.y", "%ntid.z", "%ctaid.x",
                           "%ctaid.y", "%ctaid.z", "%nctaid.x", "%nctaid.y", "%nctaid.z", "%cluster_ctarank"}) {
    if (*name) declare_symbol(name, builtin);
    ++builtin;
  }
  declare({.name = "WARP_SZ", .single = {Operand::kImmediate, 32}});
}

void PtxNames::declare(Declaration declaration) {
  auto& table = declaration.count ? ranges_ : singles_;
  uint32_t& visible = table.try_emplace(declaration.name, kNone).first->second;
  declaration.hidden = visible;
  visible = declarations_.size();
  declarations_.push_back(std::move(declaration));
}

void PtxNames::declare_registers(std::string_view name, int width, uint64_t count) {
  declare({.name = name, .width = width, .count = count});
}

void PtxNames::declare_symbol(std::string_view name, uint32_t symbol) {
  declare({.name = name, .single = Emitter::symbol(symbol)});
}

void PtxNames::drop_to(size_t mark) {
  for (; declarations_.size() > mark; declarations_.pop_back()) {
    const Declaration& last = declarations_.back();
    auto& table = last.count ? ranges_ : singles_;
    if (last.hidden == kNone) {
      table.erase(last.name);
    } else {
      table[last.name] = last.hidden;
    }
  }
}

Operand PtxNames::find(std::string_view name, Emitter& emitter) {
  if (const auto single = singles_.find(name); single != singles_.end()) {
    Declaration& declaration = declarations_[single->second];
    if (!declaration.single) declaration.single = Emitter::reg(emitter.add_register(declaration.width));
    return declaration.single;
  }
  const size_t digits = name.find_last_not_of("0123456789") + 1;
  const auto range = ranges_.find(name.substr(0, digits));
  uint32_t number = 0;
  if (range == ranges_.end() ||
      std::from_chars(name.data() + digits, name.data() + name.size(), number).ec != std::errc{}) {
    return {};
  }
  uint32_t index = range->second;
  while (index != kNone && number >= declarations_[index].count) index = declarations_[index].hidden;
  if (index == kNone) return {};
  Declaration& declaration = declarations_[index];
  const auto [entry, added] = declaration.numbered.try_emplace(number);
  if (added) entry->second = emitter.add_register(declaration.width);
  return Emitter::reg(entry->second);
}

}  // namespace plumb::check
