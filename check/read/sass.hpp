#pragma once

#include <optional>

#include "read/sass_lower.hpp"

namespace plumb::check {

// Reads the output of `nvdisasm -c -gi` as it streams in.
class SassReader {
 public:
  explicit SassReader(const Cubin& cubin);

  // The text may be cut anywhere.
  void feed(std::string_view text);
  Module finish();

 private:
  struct Label {
    uint32_t function;
    uint32_t position;
  };

  struct Reference {
    std::string label;
    uint32_t table;  // the jump table, or kNone for a jump
    uint32_t index;
  };

  struct Switch {
    uint32_t position;
    std::span<const uint32_t> offsets;  // its table, and whatever follows it
  };

  void line(std::string_view text);
  void begin_function(std::string_view name);
  void end_function();
  void source_frame(std::string_view text);
  void settle_place();
  void instruction();
  void control(Op op);
  void call(std::string_view target);

  const Cubin& cubin_;
  Module module_;
  SassLine line_;
  SassLowering lowering_;
  Function function_;
  std::optional<Emitter> emitter_;
  std::string partial_line_;
  std::unordered_map<std::string, Label> labels_;
  std::unordered_map<std::string, uint32_t> file_indices_;
  std::vector<Reference> references_;
  std::vector<Switch> switches_;
  std::vector<Place> frames_;  // of the next instruction, innermost first
  uint32_t place_ = kNone;
  bool after_nop_ = false;
};

}  // namespace plumb::check
