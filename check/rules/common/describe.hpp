// Puts a kernel's places and values into words.
#pragma once

#include "analysis/values/linear.hpp"
#include "analysis/values/origin.hpp"
#include "rules/finding.hpp"

namespace plumb::check {

class Describer {
 public:
  Describer(const Kernel& kernel, const LinearForms& forms)
      : kernel_(kernel), graph_(kernel.graph), forms_(forms), origins_(kernel) {}

  // With its place filled in.
  Finding finding(const Rule& rule, Severity severity, const Instruction& instruction, uint32_t block) const;
  // "gemm.cu:12", "PTX line 80" or "offset 0x1a0".
  std::string place(const Instruction& instruction) const;
  // "16-byte load from global memory".
  static std::string access(const Access& access);
  // "argument 2", "the value loaded at gemm.cu:12" or "the shared variable tile".
  std::string subject(NodeId id, bool pointer) const;
  // "arg0 + 4*(blockIdx.x * arg2) + 16".
  std::string expression(NodeId id, int depth = 0) const;
  // The arguments behind the bases, also where a base was loaded through one.
  std::vector<Field> fields(std::span<const NodeId> bases) const;

  Origins& origins() const { return origins_; }
  bool is_whole_argument(const Node& argument) const;

 private:
  std::vector<Frame> frames(const Instruction& instruction) const;
  std::string atom(NodeId id, int depth) const;
  const std::string* field_name(const Node& argument) const;
  std::string variable_name(NodeId id) const;

  const Kernel& kernel_;
  const Graph& graph_;
  const LinearForms& forms_;
  mutable Origins origins_;
};

// "a", "a and b", "a, b and c".
std::string join_words(const std::vector<std::string>& words, std::string_view conjunction);

}  // namespace plumb::check
