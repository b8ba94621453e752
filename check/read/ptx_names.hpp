// The registers and variables in scope.
#pragma once

#include <deque>
#include <string_view>
#include <unordered_map>

#include "ir/emitter.hpp"

namespace plumb::check {

class PtxNames {
 public:
  PtxNames();

  size_t mark() const { return declarations_.size(); }
  void drop_to(size_t mark);

  // A count declares `name<count>`.
  void declare_registers(std::string_view name, int width, uint64_t count);
  void declare_symbol(std::string_view name, uint32_t symbol);

  // Absent if nothing of that name is declared. A register gets its number when it is first used.
  Operand find(std::string_view name, Emitter& emitter);

 private:
  struct Declaration {
    std::string_view name;
    uint32_t hidden = kNone;  // the declaration of the same name further out
    int width = 0;
    uint64_t count = 0;
    Operand single;
    std::unordered_map<uint32_t, uint32_t> numbered;
  };

  void declare(Declaration declaration);

  std::deque<Declaration> declarations_;
  std::unordered_map<std::string_view, uint32_t> singles_, ranges_;
};

}  // namespace plumb::check
