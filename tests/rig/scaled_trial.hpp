// A ScaledCase laid out in memory. The host draws codes and scales, and D is verified against the values that they
// stand for. What no group needs holds POISON.
#pragma once

#include "rig/coded_operand.hpp"
#include "rig/trial.hpp"

namespace plumb::rig {

class ScaledTrial : public Trial {
 public:
  explicit ScaledTrial(const ScaledCase& problem);

  void launch() const override;
  void queue_verification() const override;
  [[nodiscard]] std::string faults() const override;
  [[nodiscard]] std::string description() const override;

  /// Those of the codes, the scales, the global scales and the groups that lie in the back end's memory.
  [[nodiscard]] std::vector<Input> coded_inputs() const;
  plumb_status explain(plumb_plan_info* plan) const override;

 private:
  /// What one group covers of the whole product.
  struct Part {
    std::int64_t group, row, col, depth, m, n, k;
  };
  struct Side {
    Input codes, scales, global, zeros;
  };

  [[nodiscard]] Job filler(Input input) const override;

  void divide();
  /// Returns the operand's values.
  Elements add_operand(const Side& side, plumb_matrix& codes, plumb_scaling& scaling, plumb_matrix& zero_points);
  plumb_matrix add_image(Input input, const Image& image);
  void add_indices();
  void add_list();

  ScaledCase scaled_;
  std::vector<Part> parts_;
  Elements a_values_{}, b_values_{};
  std::deque<Window> originals_;  // What the inputs are copied from. They are never poisoned.
  std::array<CopyBytes, kInputKinds> copies_;
  plumb_groups groups_{};
  std::vector<plumb_group> entries_;
  std::vector<plumb_group_scales> entry_scales_;
};

/// On the CPU, where the reference is slow, a large problem first loses rows or columns.
void expect_right(ScaledCase problem);

}  // namespace plumb::rig
