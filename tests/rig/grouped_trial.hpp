// A GroupedCase laid out in memory. Only what a group needs is filled, so the rest of each input holds POISON. Each
// group is verified as a product of its own, and the rest of the output must still hold POISON.
#pragma once

#include "rig/grouped_case.hpp"
#include "rig/trial.hpp"

namespace plumb::rig {

class GroupedTrial : public Trial {
 public:
  explicit GroupedTrial(const GroupedCase& problem, backend::Stream stream = backend::main_stream());

  /// Changes what the next prepare() writes, but no argument of the call. The new groups must fit the old memory.
  void resize(const Sizes& sizes);

  void launch() const override;
  void queue_verification() const override { backend::run(verifications_, stream_); }
  [[nodiscard]] std::string faults() const override;
  [[nodiscard]] std::string description() const override;

  /// Whether it takes the light kernel.
  [[nodiscard]] bool is_light() const;

  /// The bytes of the whole output, gaps included.
  [[nodiscard]] std::vector<char> output_bytes() const;

  void prepare_with_late_reader_of_status() const { prepare_with_late_reader_of(*status_window_); }

  plumb_groups groups{};
  std::vector<plumb_group> entries;  // Of a list.

 private:
  /// One group's operands, and the values that they are given. Those that it does not read have no elements.
  struct Piece {
    Verify verify;
    std::array<Fill, kInputs.size()> fills;
  };
  class Arenas;

  [[nodiscard]] Job filler(Input input) const override;
  [[nodiscard]] std::int64_t output_elements() const override;
  plumb_status explain(plumb_plan_info* plan) const override;

  void add_arenas();
  void describe_split();
  void describe_list(Arenas& arenas);
  [[nodiscard]] Piece part_of_whole(std::int64_t group, std::int64_t begin, std::int64_t size) const;
  [[nodiscard]] Piece place_member(int group, Arenas& arenas, plumb_group& entry) const;
  void add_piece(Piece piece, std::int64_t group);
  void upload_description(const void* data, std::size_t bytes);
  void upload_pieces();

  GroupedCase grouped_;
  std::vector<Piece> pieces_;
  std::int32_t expected_status_ = 0;
  mutable std::int64_t suspect_ = 0;  // The group of the first mistake, which description() shows.
  const Window* status_window_ = nullptr;
  std::deque<Window> tables_;
  std::array<Each<Fill>, kInputs.size()> fills_;
  Each<Verify> verifications_;
  Copy description_{};
};

void expect_right(const GroupedCase& problem);

}  // namespace plumb::rig
