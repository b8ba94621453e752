#include "rig/trial.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>
#include <stdexcept>

namespace plumb::rig {
namespace {

// Long enough for the host to queue every kernel of the product behind the sleeper.
constexpr int kLateMicroseconds = 1000;

void print(std::ostream& out, const Mistakes& mistakes, std::int64_t elements) {
  if (mistakes.count == 0) return;
  out << mistakes.count << " of " << elements << " elements are wrong (" << mistakes.unwritten
      << " never written), within [batch, row, col] =";
  for (int i = 0; i < 3; ++i) out << ' ' << ~mistakes.inverted_lowest[i] << ".." << mistakes.highest[i];
  out << '\n';
  for (Count i = 0; i < std::min<Count>(mistakes.count, kSamples); ++i) {
    const auto& [p, got, expected, tolerance] = mistakes.samples[i];
    out << "  [" << p.batch << ", " << p.row << ", " << p.col << "] is " << got << ", not " << expected << " +- "
        << tolerance << '\n';
  }
}

void print(std::ostream& out, const Strays& strays, const char* where) {
  if (strays.count == 0) return;
  out << strays.count << " bytes were written " << where << ", at byte offsets such as";
  for (Count i = 0; i < std::min<Count>(strays.count, kSamples); ++i) out << ' ' << strays.offsets[i];
  out << '\n';
}

const char* type_name(int dtype) {
  return std::array{"host", "BF16", "FP16", "FP32", "FP64", "E4M3", "E5M2", "E2M1", "E8M0", "U4", "U8"}[dtype];
}
const char* place_name(Place place) { return std::array{"", ", first in memory", ", last in memory"}[int(place)]; }

}  // namespace

void print_matrix(std::ostream& out, const char* name, const plumb_matrix& matrix, Place place) {
  if (matrix.dtype == PLUMB_NO_DTYPE) return;
  out << "  " << name << ": " << type_name(matrix.dtype) << " [" << matrix.batch << ", " << matrix.rows << ", "
      << matrix.cols << "], strides [" << matrix.batch_stride << ", " << matrix.row_stride << ", " << matrix.col_stride
      << "], at " << matrix.data << place_name(place) << '\n';
}

const char* name_of(Input input) {
  return std::array{"a",
                    "b",
                    "c",
                    "bias",
                    "alpha",
                    "beta",
                    "the groups",
                    "a's scales",
                    "b's scales",
                    "a's zero points",
                    "b's zero points",
                    "a's global scale",
                    "b's global scale"}[static_cast<int>(input)];
}

void throw_if_failed(plumb_status status) {
  if (status != PLUMB_OK) throw std::runtime_error("status " + std::to_string(status) + ": " + plumb_last_error());
}

Trial::Trial(const Case& problem, backend::Stream stream) : Trial(problem, stream, WithoutWorkspace{}) {
  std::size_t bytes = 0;
  plumb_matmul_workspace_size(&args, &bytes);  // A refusal shows again at the launch, and is reported there.
  add_workspace(bytes);
}

Trial::Trial(const Case& problem, backend::Stream stream, WithoutWorkspace /*tag*/)
    : problem_(problem), stream_(stream) {
  const auto type = [&](bool wide) { return wide ? PLUMB_F32 : problem.input; };
  add_input(Input::a, args.a = lay_out(problem.a, problem.input, problem.m, problem.k));
  add_input(Input::b, args.b = lay_out(problem.b, problem.input, problem.k, problem.n));
  args.d = lay_out(problem.d, type(problem.wide_d), problem.m, problem.n);
  output_window_ = &windows_.back();
  if (problem.addend != Addend::none) {
    const bool in_place = problem.addend == Addend::in_place;
    add_input(Input::c, args.c = in_place ? args.d : lay_out(problem.c, type(problem.wide_c), problem.m, problem.n));
  }
  if (problem.bias != Bias::none) {
    const bool is_row = problem.bias == Bias::row;
    Storage storage = problem.bias_storage;
    storage.order = is_row ? Order::row : Order::col;
    args.bias = lay_out(storage, type(problem.wide_bias), is_row ? 1 : problem.m, is_row ? problem.n : 1);
    add_input(Input::bias, args.bias);
  }
  args.alpha = add_scalar(Input::alpha, problem.alpha, problem.alpha_type);
  args.beta = add_scalar(Input::beta, problem.beta, problem.beta_type);
  args.device = backend::device();
  args.activation = problem.activation;
  args.pdl = problem.pdl;
  args.batch_invariant = problem.batch_invariant;
  args.sm_limit = problem.sm_limit;
  args.tf32 = problem.tf32;
}

plumb_matrix Trial::lay_out(const Storage& storage, plumb_dtype dtype, std::int64_t rows, std::int64_t cols) {
  plumb_matrix matrix = strided(storage, dtype, storage.shared ? 1 : problem_.batch, rows, cols);
  if (Elements{matrix}.count() == 0) {
    windows_.emplace_back(0);
    return matrix;  // Its address stays null.
  }
  const auto [below, span] = reach_of(matrix);
  const std::int64_t size = bytes_of(dtype);
  const std::int64_t line_bytes = std::max(std::abs(matrix.row_stride), std::abs(matrix.col_stride)) * size;
  const Window& window = windows_.emplace_back(span, storage.place, storage.offset * size,
                                               std::min<std::int64_t>(2 * line_bytes, 1 << 18));
  matrix.data = window.pointer<char>() + below;
  return matrix;
}

void Trial::add_input(Input input, const plumb_matrix& matrix) {
  const int index = static_cast<int>(input);
  sources_[index] = {&windows_.back(), {{matrix}, problem_.values, problem_.seed * kInputs.size() + index}};
}

plumb_scalar Trial::add_scalar(Input input, float value, plumb_dtype dtype) {
  if (dtype == PLUMB_NO_DTYPE) return {.value = value};
  const plumb_matrix element = lay_out({.place = Place::last, .shared = true}, dtype, 1, 1);
  sources_[static_cast<int>(input)] = {&windows_.back(), {{element}, Fill::constant, 0, value}};
  return in_memory(input, value, element);
}

plumb_scalar Trial::in_memory(Input input, float value, const plumb_matrix& element) {
  // The field `value` is to be ignored, even where it would mean that C is not read.
  return {.value = input == Input::beta && value != 0 ? 0 : NAN, .dtype = element.dtype, .data = element.data};
}

void Trial::add_workspace(std::size_t queried_bytes) {
  workspace_bytes = queried_bytes;
  if (problem_.workspace == Workspace::one_short && workspace_bytes != 0) --workspace_bytes;
  if (problem_.workspace == Workspace::half) workspace_bytes /= 2;
  if (problem_.workspace == Workspace::none) workspace_bytes = 0;
  workspace_window_ = &windows_.emplace_back(workspace_bytes, problem_.workspace_place, problem_.workspace_offset);
  workspace = workspace_bytes != 0 ? workspace_window_->pointer() : nullptr;
}

Job Trial::filler(Input input) const {
  const bool is_unread_c = input == Input::c && problem_.beta == 0;
  return is_unread_c ? Fill{} : source(input).fill;
}

Verify Trial::verification() const {
  return {.a = {args.a},
          .b = {args.b},
          .d = {args.d},
          .c = source(Input::c).fill,
          .bias = source(Input::bias).fill,
          .alpha = problem_.alpha,
          .beta = problem_.beta,
          .activation = problem_.activation,
          .sum_error = sum_error(problem_),
          .mistakes = &report()->mistakes};
}

void Trial::prepare_all_but(const Source* stale) const {
  backend::set_bytes(report_.address(), 0, sizeof(Report), stream_);
  for (const Window& window : windows_) window.poison(stream_);
  for (const Source& input : sources_) {
    if (input.window != nullptr && &input != stale) backend::run(filler(Input(&input - sources_.data())), stream_);
  }
}

void Trial::prepare() const { prepare_all_but(nullptr); }

void Trial::prepare_with_late(Input input) const {
  prepare_all_but(&source(input));
  backend::wait(stream_);
  backend::run_late(filler(input), kLateMicroseconds, stream_);
}

void Trial::prepare_with_late_reader(bool of_workspace) const {
  prepare_with_late_reader_of(of_workspace ? *workspace_window_ : *output_window_);
}

void Trial::prepare_with_late_reader_of(const Window& window) const {
  prepare();
  backend::wait(stream_);
  backend::run_late(window.scan(window.address(), &report()->under_reader), kLateMicroseconds, stream_);
}

void Trial::queue_late_round(Input input, int sleep_microseconds) const {
  workspace_window_->poison(stream_);
  source(input).window->poison(stream_);
  backend::run_late(filler(input), sleep_microseconds, stream_);
  launch();
  queue_verification();
}

void Trial::launch() const { throw_if_failed(plumb_matmul(&args, workspace, workspace_bytes, stream_)); }

void Trial::queue_verification() const { backend::run(verification(), stream_); }

Trial::Report Trial::read_report() const {
  Report copy{};
  backend::download(&copy, report_.address(), sizeof copy, stream_);
  return copy;
}

std::string Trial::faults() const {
  backend::wait(stream_);  // Tells a crash in the product from one in the reference.
  queue_verification();
  const auto origin =
      args.d.data != nullptr ? reinterpret_cast<std::uintptr_t>(args.d.data) : output_window_->address();
  backend::run(output_window_->scan(origin, &report()->round_output), stream_);
  backend::set_bytes(workspace_window_->address(), kPoisonByte, workspace_window_->bytes(), stream_);
  backend::run(workspace_window_->scan(workspace_window_->address(), &report()->round_workspace), stream_);

  const Report found = read_report();
  std::ostringstream out;
  out.precision(9);
  print(out, found.mistakes, output_elements());
  print(out, found.round_output, "outside D");
  print(out, found.round_workspace, "outside the workspace");
  print(out, found.under_reader, "while the previous kernel was still reading them");
  return out.str();
}

std::vector<std::uint32_t> Trial::output_bits() const {
  std::vector<std::uint32_t> bits(Elements{args.d}.count());
  const Window dense(bits.size() * sizeof bits[0]);
  backend::run(Gather{{args.d}, dense.pointer<std::uint32_t>()}, stream_);
  backend::download(bits.data(), dense.address(), dense.bytes(), stream_);
  return bits;
}

bool Trial::output_is_untouched() const {
  backend::run(output_window_->scan(0, &report()->round_output), stream_);
  return read_report().round_output.count == 0;
}

bool Trial::output_is_nan() const {
  const std::uint32_t sign = bytes_of(args.d.dtype) == 4 ? 1U << 31 : 1U << 15;  // POISON is a NaN that has it.
  return std::ranges::all_of(output_bits(),
                             [&](std::uint32_t bits) { return std::isnan(decode(args.d.dtype, bits)) && bits < sign; });
}

plumb_status Trial::explain(plumb_plan_info* plan) const { return plumb_matmul_explain(&args, workspace_bytes, plan); }

std::string Trial::description() const {
  std::ostringstream out;
  out << "  M " << problem_.m << ", N " << problem_.n << ", K " << problem_.k << ", batch " << problem_.batch << ", "
      << (problem_.values == Fill::integers ? "integers" : "reals") << ", seed " << problem_.seed << '\n';
  print_matrix(out, "a", args.a, problem_.a.place);
  print_matrix(out, "b", args.b, problem_.b.place);
  print_matrix(out, "d", args.d, problem_.d.place);
  print_matrix(out, "c", args.c, problem_.addend == Addend::in_place ? problem_.d.place : problem_.c.place);
  print_matrix(out, "bias", args.bias, problem_.bias_storage.place);
  out << "  alpha " << problem_.alpha << " (" << type_name(problem_.alpha_type) << "), beta " << problem_.beta << " ("
      << type_name(problem_.beta_type) << "), activation " << args.activation << ", pdl " << args.pdl
      << ", batch_invariant " << args.batch_invariant << ", sm_limit " << args.sm_limit << ", tf32 " << args.tf32
      << "\n  workspace: " << workspace_bytes << " bytes at " << workspace << place_name(problem_.workspace_place);
  plumb_plan_info plan{.size = sizeof plan};
  if (explain(&plan) == PLUMB_OK) {
    out << "\n  plan: " << plan.kernel << ", using " << plan.workspace_bytes << " bytes; " << plan.reason;
  } else {
    out << "\n  no plan: " << plumb_last_error();
  }
  return out.str();
}

bool has_failed_enough() {
  return testing::UnitTest::GetInstance()->current_test_info()->result()->total_part_count() >= 4;
}

void expect_no_faults(const Trial& trial, const std::string& context, const std::function<std::string()>& step) {
  if (has_failed_enough()) return;
  std::string faults;
  try {
    faults = step();
  } catch (const std::runtime_error& error) {
    faults = std::string(error.what()) + '\n';
  }
  if (!faults.empty()) ADD_FAILURE() << context << (context.empty() ? "" : ": ") << faults << trial.description();
  if (backend::lost()) throw std::runtime_error("the device is lost, which ends this test");
}

void expect_right(const Trial& trial) {
  expect_no_faults(trial, "", [&] {
    trial.prepare();
    trial.launch();
    return trial.faults();
  });
}

void expect_right(const Case& problem) {
  if (!has_failed_enough()) expect_right(Trial(problem));
}

}  // namespace plumb::rig
