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

enum class Input { a, b, c, bias, alpha, beta, groups, a_scales, b_scales, a_zeros, b_zeros, a_global, b_global };
inline constexpr int kInputKinds = static_cast<int>(Input::b_global) + 1;
inline constexpr std::array kInputs{Input::a, Input::b, Input::c, Input::bias, Input::alpha, Input::beta};
const char* name_of(Input input);

void throw_if_failed(plumb_status status);
void print_matrix(std::ostream& out, const char* name, const plumb_matrix& matrix, Place place = Place::inside);

class Trial {
 public:
  explicit Trial(const Case& problem, backend::Stream stream = backend::main_stream());
  virtual ~Trial() = default;

  /// Fills the inputs, and poisons the output, the workspace and all padding.
  void prepare() const;
  virtual void launch() const;

  /// Compares the output with FP64, and poisons it. The next faults() reports what this finds.
  virtual void queue_verification() const;

  /// What is wrong with the output and the canaries, or nothing. It leaves the output poisoned.
  [[nodiscard]] virtual std::string faults() const;
  [[nodiscard]] std::vector<std::uint32_t> output_bits() const;
  [[nodiscard]] bool output_is_untouched() const;
  /// Whether every element has been written, with NaN.
  [[nodiscard]] bool output_is_nan() const;

  /// Prepares, with POISON in one input until a LATE kernel fills it. The launch must follow at once.
  void prepare_with_late(Input input) const;
  /// Prepares, with a LATE kernel that reads the output's or the workspace's old contents.
  void prepare_with_late_reader(bool of_workspace) const;
  /// After prepare(): poisons one input again, fills it LATE, launches and verifies, all without waiting.
  void queue_late_round(Input input, int sleep_microseconds) const;

  /// The whole problem, and the plan for it.
  [[nodiscard]] virtual std::string description() const;

  plumb_matmul_args args = plumb_matmul_defaults();
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;

 protected:
  struct WithoutWorkspace {};
  struct Report {
    Mistakes mistakes;
    Strays round_output, round_workspace, under_reader;
  };
  struct Source {
    const Window* window = nullptr;
    Fill fill;
  };

  Trial(const Case& problem, backend::Stream stream, WithoutWorkspace tag);

  [[nodiscard]] virtual Job filler(Input input) const;
  [[nodiscard]] virtual std::int64_t output_elements() const { return Elements{args.d}.count(); }
  virtual plumb_status explain(plumb_plan_info* plan) const;
  [[nodiscard]] Verify verification() const;
  void prepare_with_late_reader_of(const Window& window) const;

  plumb_matrix lay_out(const Storage& storage, plumb_dtype dtype, std::int64_t rows, std::int64_t cols);
  void add_input(Input input, const plumb_matrix& matrix);
  plumb_scalar add_scalar(Input input, float value, plumb_dtype dtype);
  static plumb_scalar in_memory(Input input, float value, const plumb_matrix& element);
  void add_workspace(std::size_t queried_bytes);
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
  std::array<Source, kInputKinds> sources_;
};

bool has_failed_enough();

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
