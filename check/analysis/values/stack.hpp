// Follows values through the stack, where unoptimised code, spills and the arguments of calls keep them.
#pragma once

#include <map>
#include <unordered_set>

#include "analysis/values/variables.hpp"

namespace plumb::check {

// Each word of the stack that is accessed at a fixed offset becomes a variable. Which words those are, and which
// blocks write them, comes out only while the values are built, so the build repeats until this learns nothing new.
class Stack {
 public:
  Stack(Graph& graph, ScopedValues& values, uint32_t first_variable)
      : graph_(graph), values_(values), first_variable_(first_variable) {}

  // `unknown` is the value of a word that may have been overwritten.
  void begin_round(NodeId unknown);
  bool settled() const { return !learned_ || disabled_; }
  void disable() { disabled_ = true; }
  void add_definitions(Definitions& definitions) const;
  void enter(uint32_t block) { block_ = block; }

  // kAbsent if the bytes are not known.
  NodeId load(NodeId address, uint32_t offset, int width);
  void store(NodeId address, uint32_t offset, NodeId value, NodeId guard, const Access& access);
  // Of one variable, or of kAnyStack.
  void forget(uint32_t variable, int64_t from = INT32_MIN, int64_t to = INT32_MAX, bool keep_pointers = false);

 private:
  struct Word {
    uint32_t variable;
    bool read = false;
    bool spill = false;
    std::vector<uint32_t> writers;
  };

  // The stack variable and the offset in it, if the address is a fixed one.
  std::optional<std::pair<uint32_t, int64_t>> locate(NodeId address, uint32_t offset) const;
  Word& word(uint32_t variable, int64_t offset);
  void write(Word& word, NodeId value, NodeId guard);

  Graph& graph_;
  ScopedValues& values_;
  uint32_t first_variable_;
  std::map<std::pair<uint32_t, int64_t>, Word> words_;
  std::unordered_set<uint64_t> writes_;
  NodeId unknown_ = Graph::kAbsent;
  uint32_t block_ = 0;
  size_t work_ = 0;
  bool learned_ = false;
  bool disabled_ = false;
};

}  // namespace plumb::check
