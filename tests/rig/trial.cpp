#include "rig/trial.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>
#include <stdexcept>

namespace plumb::rig {
namespace {

// Long enough for the host to queue every kernel of the product behind the sleeper.
constexpr int kLateMicroseconds = 1000;

void check(plumb_status status) {
  if (status != PLUMB_OK) throw std::runtime_error("status " + std::to_string(status) + ": " + plumb_last_error());
}

plumb_matrix strided(const Storage& storage, plumb_dtype dtype, std::int64_t batch, std::int64_t rows,
                     std::int64_t cols) {
  const bool by_rows = storage.order == Order::row;
  const std::int64_t length = (by_rows ? cols : rows) * std::max<std::int64_t>(std::abs(storage.step), 1);
  const std::int64_t pitch = (length + storage.align - 1) / storage.align * storage.align + storage.pad;
  const std::int64_t matrix = (storage.interleaved ? pitch : pitch * (by_rows ? rows : cols)) + storage.batch_pad;
  const std::int64_t line = (storage.interleaved ? matrix * batch : pitch) * storage.line_sign;
  return {.dtype = dtype,
          .batch = batch,
          .rows = rows,
          .cols = cols,
          .batch_stride = matrix * storage.batch_sign,
          .row_stride = by_rows ? line : storage.step,
          .col_stride = by_rows ? storage.step : line};
}

/// Rounding errors grow with the root of K on random data. TF32 may drop all but 10 bits of each factor.
double sum_error(const Case& problem) {
  if (problem.values == Fill::integers) return 0;
  return (8 + 2 * std::sqrt(problem.k)) * 0x1p-23 + (problem.input == PLUMB_F32 && problem.tf32 ? 0x1p-9 : 0);
}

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

const char* type_name(int dtype) { return std::array{"host", "BF16", "FP16", "FP32", "FP64"}[dtype]; }
const char* place_name(Place place) { return std::array{"", ", first in memory", ", last in memory"}[int(place)]; }

void print(std::ostream& out, const char* name, const plumb_matrix& matrix, Place place) {
  if (matrix.dtype == PLUMB_NO_DTYPE) return;
  out << "  " << name << ": " << type_name(matrix.dtype) << " [" << matrix.batch << ", " << matrix.rows << ", "
      << matrix.cols << "], strides [" << matrix.batch_stride << ", " << matrix.row_stride << ", " << matrix.col_stride
      << "], at " << matrix.data << place_name(place) << '\n';
}

}  // namespace

const char* name_of(Input input) { return std::array{"a", "b", "c", "bias", "alpha", "beta"}[static_cast<int>(input)]; }

Trial::Trial(const Case& problem, backend::Stream stream) : problem_(problem), stream_(stream) {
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
  add_workspace();
}

plumb_matrix Trial::lay_out(const Storage& storage, plumb_dtype dtype, std::int64_t rows, std::int64_t cols) {
  plumb_matrix matrix = strided(storage, dtype, storage.shared ? 1 : problem_.batch, rows, cols);
  if (Elements{matrix}.count() == 0) {
    windows_.emplace_back(0);
    return matrix;  // Its address stays null.
  }
  std::int64_t below = 0;
  std::int64_t span = 1;
  for (const std::int64_t reach :
       {(matrix.batch - 1) * matrix.batch_stride, (rows - 1) * matrix.row_stride, (cols - 1) * matrix.col_stride}) {
    below -= std::min<std::int64_t>(reach, 0);
    span += std::abs(reach);
  }
  const std::int64_t size = bytes_of(dtype);
  const std::int64_t line_bytes = std::max(std::abs(matrix.row_stride), std::abs(matrix.col_stride)) * size;
  const Window& window = windows_.emplace_back(span * size, storage.place, storage.offset * size,
                                               std::min<std::int64_t>(2 * line_bytes, 1 << 18));
  matrix.data = window.pointer<char>() + below * size;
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
  // `value` is to be ignored, even where it would mean that C is not read.
  return {.value = input == Input::beta && value != 0 ? 0 : NAN, .dtype = dtype, .data = element.data};
}

void Trial::add_workspace() {
  // A refusal shows again at the launch, where it is reported with the problem.
  if (plumb_matmul_workspace_size(&args, &workspace_bytes) != PLUMB_OK) workspace_bytes = 0;
  if (problem_.workspace == Workspace::one_short && workspace_bytes != 0) --workspace_bytes;
  if (problem_.workspace == Workspace::half) workspace_bytes /= 2;
  if (problem_.workspace == Workspace::none) workspace_bytes = 0;
  workspace_window_ = &windows_.emplace_back(workspace_bytes, problem_.workspace_place, problem_.workspace_offset);
  workspace = workspace_bytes != 0 ? workspace_window_->pointer() : nullptr;
}

void Trial::prepare_all_but(const Source* stale) const {
  backend::set_bytes(report_.address(), 0, sizeof(Report), stream_);
  for (const Window& window : windows_) window.poison(stream_);
  for (const Source& input : sources_) {
    const bool is_unread_c = &input == &source(Input::c) && problem_.beta == 0;
    if (input.window != nullptr && &input != stale && !is_unread_c) backend::run(input.fill, stream_);
  }
}

void Trial::prepare() const { prepare_all_but(nullptr); }

void Trial::prepare_with_late(Input input) const {
  prepare_all_but(&source(input));
  backend::wait(stream_);
  backend::run_late(source(input).fill, kLateMicroseconds, stream_);
}

void Trial::prepare_with_late_reader(bool of_workspace) const {
  prepare();
  backend::wait(stream_);
  const Window& window = of_workspace ? *workspace_window_ : *output_window_;
  backend::run_late(window.scan(window.address(), &report()->under_reader), kLateMicroseconds, stream_);
}

void Trial::launch() const { check(plumb_matmul(&args, workspace, workspace_bytes, stream_)); }

Trial::Report Trial::read_report() const {
  Report copy{};
  backend::download(&copy, report_.address(), sizeof copy, stream_);
  return copy;
}

std::string Trial::faults() const {
  backend::wait(stream_);  // Tells a crash in the product from one in the reference.
  backend::run(Verify{.a = {args.a},
                      .b = {args.b},
                      .d = {args.d},
                      .c = source(Input::c).fill,
                      .bias = source(Input::bias).fill,
                      .alpha = problem_.alpha,
                      .beta = problem_.beta,
                      .activation = problem_.activation,
                      .sum_error = sum_error(problem_),
                      .mistakes = &report()->mistakes},
               stream_);
  backend::run(output_window_->scan(reinterpret_cast<std::uintptr_t>(args.d.data), &report()->round_output), stream_);
  backend::set_bytes(workspace_window_->address(), kPoisonByte, workspace_window_->bytes(), stream_);
  backend::run(workspace_window_->scan(workspace_window_->address(), &report()->round_workspace), stream_);

  const Report found = read_report();
  std::ostringstream out;
  out.precision(9);
  print(out, found.mistakes, Elements{args.d}.count());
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

std::string Trial::description() const {
  std::ostringstream out;
  out << "  M " << problem_.m << ", N " << problem_.n << ", K " << problem_.k << ", batch " << problem_.batch << ", "
      << (problem_.values == Fill::integers ? "integers" : "reals") << ", seed " << problem_.seed << '\n';
  print(out, "a", args.a, problem_.a.place);
  print(out, "b", args.b, problem_.b.place);
  print(out, "d", args.d, problem_.d.place);
  print(out, "c", args.c, problem_.addend == Addend::in_place ? problem_.d.place : problem_.c.place);
  print(out, "bias", args.bias, problem_.bias_storage.place);
  out << "  alpha " << problem_.alpha << " (" << type_name(problem_.alpha_type) << "), beta " << problem_.beta << " ("
      << type_name(problem_.beta_type) << "), activation " << args.activation << ", pdl " << args.pdl
      << ", batch_invariant " << args.batch_invariant << ", sm_limit " << args.sm_limit << ", tf32 " << args.tf32
      << "\n  workspace: " << workspace_bytes << " bytes at " << workspace << place_name(problem_.workspace_place);
  plumb_plan_info plan{.size = sizeof plan};
  if (plumb_matmul_explain(&args, workspace_bytes, &plan) == PLUMB_OK) {
    out << "\n  plan: " << plan.kernel << ", using " << plan.workspace_bytes << " bytes; " << plan.reason;
  } else {
    out << "\n  no plan: " << plumb_last_error();
  }
  return out.str();
}

namespace {

bool has_failed_enough() {
  return testing::UnitTest::GetInstance()->current_test_info()->result()->total_part_count() >= 4;
}

}  // namespace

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
