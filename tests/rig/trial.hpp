// A Case laid out in memory, under POISON and with canaries, and the checks of its result.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "rig/case.hpp"

namespace plumb::rig {

enum class Input { a, b, c, bias, alpha, beta };
inline constexpr std::array kInputs{Input::a, Input::b, Input::c, Input::bias, Input::alpha, Input::beta};
const char* name_of(Input input);

class Trial {
 public:
  explicit Trial(const Case& problem, backend::Stream stream = backend::main_stream());

  /// Fills the inputs, and poisons the output, the workspace and all padding.
  void prepare() const;
  void launch() const;

  /// What is wrong with the output and the canaries, or nothing. It leaves the output poisoned.
  [[nodiscard]] std::string faults() const;
  [[nodiscard]] std::vector<std::uint32_t> output_bits() const;
  [[nodiscard]] bool output_is_untouched() const;

  /// Prepares, with POISON in one input until a LATE kernel fills it. The launch must follow at once.
  void prepare_with_late(Input input) const;
  /// Prepares, with a LATE kernel that reads the output's or the workspace's old contents.
  void prepare_with_late_reader(bool of_workspace) const;

  /// The whole problem, and the plan for it.
  [[nodiscard]] std::string description() const;

  plumb_matmul_args args = plumb_matmul_defaults();
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;

 private:
  struct Report {
    Mistakes mistakes;
    Strays round_output, round_workspace, under_reader;
  };
  struct Source {
    const Window* window = nullptr;
    Fill fill;
  };

  plumb_matrix lay_out(const Storage& storage, plumb_dtype dtype, std::int64_t rows, std::int64_t cols);
  void add_input(Input input, const plumb_matrix& matrix);
  plumb_scalar add_scalar(Input input, float value, plumb_dtype dtype);
  void add_workspace();
  void prepare_all_but(const Source* stale) const;
  [[nodiscard]] const Source& source(Input input) const { return sources_[static_cast<int>(input)]; }
  [[nodiscard]] Report* report() const { return report_.pointer<Report>(); }
  [[nodiscard]] Report read_report() const;

  Case problem_;
  backend::Stream stream_;
  Window report_{sizeof(Report)};
  std::deque<Window> windows_;
  const Window* output_window_ = nullptr;
  const Window* workspace_window_ = nullptr;
  std::array<Source, kInputs.size()> sources_;
};

/// Runs `step`, and fails the test if that throws or finds faults. Does nothing once the test has failed a few times.
void expect_no_faults(const Trial& trial, const std::string& context, const std::function<std::string()>& step);

/// Prepares, launches and checks.
void expect_right(const Trial& trial);
void expect_right(const Case& problem);

/// Skips where the back end is missing.
class RigTest : public testing::Test {
 protected:
  void SetUp() override {
    if (!backend::available()) GTEST_SKIP() << "no GPU";
  }
};

}  // namespace plumb::rig
