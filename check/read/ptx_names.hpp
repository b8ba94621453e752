// The registers and variables in scope.
#pragma once

#include <map>
#include <string_view>
#include <unordered_map>

#include "ir/emitter.hpp"

namespace plumb::check {

class PtxNames {
 public:
  // Up to `dense_budget` registers in all are kept in arrays, which are quick but could be declared to be huge.
  explicit PtxNames(uint64_t dense_budget);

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
    std::vector<uint32_t> dense;
    std::map<uint32_t, uint32_t> sparse;
  };

  void declare(Declaration declaration);
  uint32_t range_named(std::string_view prefix);

  std::vector<Declaration> declarations_;
  std::unordered_map<std::string_view, uint32_t> singles_, ranges_;
  std::array<std::pair<std::string_view, uint32_t>, 32> recent_ranges_{};
  size_t lookalikes_ = 0;  // singles with a name such as %r1
  uint64_t dense_budget_;
};

}  // namespace plumb::check
