#include "rig/scaled_trial.hpp"

#include <numeric>
#include <sstream>

namespace plumb::rig {
namespace {

bool has_offsets(int grouping) { return grouping >= PLUMB_SPLIT_M && grouping <= PLUMB_SPLIT_K; }

/// The extents and batches of the whole product.
Case whole_of(const ScaledCase& problem) {
  Case whole = problem.base;
  const int grouping = problem.grouping;
  if (grouping == kDense) return whole;
  std::int64_t length = 0;
  for (const std::int64_t size : problem.sizes) length = has_offsets(grouping) ? length + size : std::max(length, size);
  (grouping == PLUMB_SPLIT_K ? whole.k : (grouping == PLUMB_SPLIT_N ? whole.n : whole.m)) = length + problem.tail;
  whole.batch = std::ssize(problem.sizes);
  whole.a.shared = grouping == PLUMB_SPLIT_M || grouping == PLUMB_SPLIT_K;
  whole.b.shared = grouping == PLUMB_SPLIT_N || grouping == PLUMB_SPLIT_K;
  whole.d.shared = grouping == PLUMB_SPLIT_M || grouping == PLUMB_SPLIT_N;
  whole.c.shared = whole.c.shared || whole.d.shared;
  return whole;
}

Case without_inputs(Case problem) {
  problem.k = 0;
  return problem;
}

plumb_matrix transposed(const plumb_matrix& x) {
  return {x.data, x.dtype, x.batch, x.cols, x.rows, x.batch_stride, x.col_stride, x.row_stride};
}

Elements window_of(Elements whole, Position first, std::int64_t rows, std::int64_t cols) {
  if (whole.dtype == PLUMB_NO_DTYPE) return whole;
  whole.data = reinterpret_cast<const void*>(whole.address(first));
  whole.batch = 1;
  whole.rows = rows;
  whole.cols = cols;
  return whole;
}

/// The part of C or of the bias that begins at `first`.
Fill part_of(Fill whole, Position first) {
  whole.origin += whole.matrix.offset(first);
  return whole;
}

}  // namespace

ScaledTrial::ScaledTrial(const ScaledCase& problem)
    : Trial(without_inputs(whole_of(problem)), backend::main_stream(), WithoutWorkspace{}), scaled_(problem) {
  scaled_.base = problem_ = whole_of(problem);
  divide();
  a_values_ = add_operand({Input::a, Input::a_scales, Input::a_global, Input::a_zeros}, args.a, args.a_scaling,
                          args.a_zero_points);
  b_values_ = {transposed(add_operand({Input::b, Input::b_scales, Input::b_global, Input::b_zeros}, args.b,
                                      args.b_scaling, args.b_zero_points))};
  args.b = transposed(args.b);

  std::size_t bytes = 0;  // A refusal shows again at the launch, and is reported there.
  if (problem.grouping == kDense) {
    plumb_matmul_workspace_size(&args, &bytes);
  } else {
    groups_ = {.size = sizeof groups_, .grouping = problem.grouping, .index_bytes = 4, .count = problem_.batch};
    groups_.status = windows_.emplace_back(sizeof(std::int32_t), Place::last).pointer<std::int32_t>();
    problem.grouping >= PLUMB_LIST ? add_list() : add_indices();
    plumb_grouped_mm_workspace_size(&args, &groups_, &bytes);
  }
  add_workspace(bytes);
}

void ScaledTrial::divide() {
  const int grouping = scaled_.grouping;
  std::int64_t begin = 0;
  for (const std::int64_t size : scaled_.sizes) {
    Part part{std::ssize(parts_), 0, 0, 0, problem_.m, problem_.n, problem_.k};
    (grouping == PLUMB_SPLIT_K ? part.depth : (grouping == PLUMB_SPLIT_N ? part.col : part.row)) = begin;
    (grouping == PLUMB_SPLIT_K ? part.k : (grouping == PLUMB_SPLIT_N ? part.n : part.m)) = size;
    if (grouping >= PLUMB_LIST && part.group % 3 == 2) part.n = (part.n + 1) / 2;
    if (grouping >= PLUMB_LIST && part.group % 4 == 3) part.k = part.group % 8 == 3 ? part.k * 2 / 3 : 0;
    parts_.push_back(part);
    if (has_offsets(grouping)) begin += size;
  }
}

Elements ScaledTrial::add_operand(const Side& side, plumb_matrix& codes, plumb_scaling& scaling,
                                  plumb_matrix& zero_points) {
  const bool is_a = side.codes == Input::a;
  const int grouping = scaled_.grouping;
  Storage storage = is_a ? problem_.a : problem_.b;
  if (!is_a) storage.order = storage.order == Order::row ? Order::col : Order::row;
  const std::int64_t rows = is_a ? problem_.m : problem_.n;
  Sizes used_rows(std::max<std::int64_t>(problem_.batch, 1), rows);
  if (grouping == (is_a ? PLUMB_SPLIT_M : PLUMB_SPLIT_N)) used_rows[0] -= scaled_.tail;
  if (is_a && grouping >= PLUMB_MASKED) used_rows = scaled_.sizes;

  const Coding& other = is_a ? scaled_.b : scaled_.a;
  const plumb_format in_blocks = other.format == PLUMB_MXFP8 ? PLUMB_MXFP8 : PLUMB_FP8_1X128;
  const plumb_format in_call = other.format <= PLUMB_FP8_ROW ? PLUMB_FP8_ROW : in_blocks;
  CodedOperand operand(is_a ? scaled_.a : scaled_.b, storage, problem_.batch, rows, problem_.k,
                       grouping == PLUMB_SPLIT_K ? &scaled_.sizes : nullptr);
  const Image values = operand.fill(used_rows, problem_.values, 4 * problem_.seed + (is_a ? 0 : 2),
                                    other.has_byte_codes() ? in_call : PLUMB_UNQUANTIZED);
  codes = operand.describe_codes(add_image(side.codes, operand.codes));
  scaling = operand.describe_scaling(add_image(side.scales, operand.scales), add_image(side.global, operand.global));
  zero_points = add_image(side.zeros, operand.zero_points);
  const Elements reference{values.place(originals_)};
  values.upload(originals_.back());
  return reference;
}

plumb_matrix ScaledTrial::add_image(Input input, const Image& image) {
  if (image.matrix.dtype == PLUMB_NO_DTYPE) return {};
  const plumb_matrix placed = image.place(windows_);
  image.upload(originals_.emplace_back(image.bytes.size()));
  sources_[static_cast<int>(input)] = {&windows_.back()};
  copies_[static_cast<int>(input)] = {windows_.back().address(), originals_.back().address(), std::ssize(image.bytes)};
  return placed;
}

void ScaledTrial::add_indices() {
  const Image indices({.place = Place::last}, PLUMB_F32, 1, 1, problem_.batch);
  for (std::int64_t group = 0, end = 0; group < problem_.batch; ++group) {
    end = scaled_.sizes[group] + (has_offsets(scaled_.grouping) ? end : 0);
    at<std::int32_t>(indices.matrix.address({0, 0, group})) = end;
  }
  groups_.data = add_image(Input::groups, indices).data;
}

void ScaledTrial::add_list() {
  for (const auto& [group, row, col, depth, m, n, k] : parts_) {
    const auto first = [&, matrix = group](const plumb_matrix& whole) {
      return const_cast<void*>(window_of({whole}, {matrix, 0, 0}, 0, 0).data);
    };
    const auto scales = [&, used = m * n * k > 0](const plumb_matrix& whole) { return used ? first(whole) : nullptr; };
    const plumb_matrix &a = args.a_scaling.scales, &b = args.b_scaling.scales;
    entries_.push_back({m, n, k, k > 0 ? first(args.a) : nullptr, k > 0 ? first(args.b) : nullptr, first(args.c),
                        first(args.bias), first(args.d), args.a.row_stride, args.a.col_stride, args.b.row_stride,
                        args.b.col_stride, args.c.row_stride, args.c.col_stride, args.d.row_stride, args.d.col_stride,
                        args.bias.col_stride, args.alpha, args.beta});
    entry_scales_.push_back({scales(a), scales(b), a.row_stride, a.col_stride, b.row_stride, b.col_stride});
  }
  groups_.data = entries_.data();
  groups_.scales = entry_scales_.data();
  if (scaled_.grouping == PLUMB_HOST_LIST) return;

  const std::size_t list_bytes = entries_.size() * sizeof entries_[0];
  const std::size_t scales_bytes = entries_.size() * sizeof entry_scales_[0];
  Image both({.place = Place::last}, PLUMB_F64, 1, 1, (list_bytes + scales_bytes) / 8);
  std::memcpy(both.bytes.data(), entries_.data(), list_bytes);
  std::memcpy(both.bytes.data() + list_bytes, entry_scales_.data(), scales_bytes);
  groups_.data = add_image(Input::groups, both).data;
  groups_.scales = reinterpret_cast<const plumb_group_scales*>(static_cast<const char*>(groups_.data) + list_bytes);
}

std::vector<Input> ScaledTrial::coded_inputs() const {
  std::vector<Input> inputs;
  for (int input = 0; input < kInputKinds; ++input) {
    if (copies_[input].bytes != 0) inputs.push_back(static_cast<Input>(input));
  }
  return inputs;
}

Job ScaledTrial::filler(Input input) const {
  return input >= Input::c && input <= Input::beta ? Trial::filler(input) : copies_[static_cast<int>(input)];
}

void ScaledTrial::launch() const {
  if (scaled_.grouping == kDense) return Trial::launch();
  throw_if_failed(plumb_grouped_mm(&args, &groups_, workspace, workspace_bytes, stream_));
}

plumb_status ScaledTrial::explain(plumb_plan_info* plan) const {
  return scaled_.grouping == kDense ? Trial::explain(plan) : plumb_grouped_mm_explain(&args, &groups_, plan);
}

void ScaledTrial::queue_verification() const {
  Verify whole = verification();
  whole.a = a_values_;
  whole.b = b_values_;
  whole.sum_error = sum_error(scaled_);
  if (scaled_.grouping == kDense) return backend::run(whole, stream_);

  for (const auto& [group, row, col, depth, m, n, k] : parts_) {
    Verify part = whole;
    part.a = window_of(whole.a, {group, row, depth}, m, k);
    part.b = window_of(whole.b, {group, depth, col}, k, n);
    part.d = window_of(whole.d, {group, row, col}, m, n);
    part.c = part_of(whole.c, {group, row, col});
    part.bias = part_of(whole.bias, {group, row, col});
    part.group = group;
    backend::run(part, stream_);
  }
  if (scaled_.grouping != PLUMB_SPLIT_M && scaled_.grouping != PLUMB_SPLIT_N) return;
  const bool rows = scaled_.grouping == PLUMB_SPLIT_M;
  const Position first{0, rows ? problem_.m - scaled_.tail : 0, rows ? 0 : problem_.n - scaled_.tail};
  backend::run(Verify{.d = window_of(whole.d, first, problem_.m - first.row, problem_.n - first.col),
                      .c = part_of(whole.c, first),
                      .beta = whole.beta,
                      .mistakes = whole.mistakes,
                      .group = problem_.batch},
               stream_);
}

std::string ScaledTrial::faults() const {
  std::string found = Trial::faults();
  std::int32_t status = 0;
  if (groups_.status != nullptr)
    backend::download(&status, reinterpret_cast<std::uintptr_t>(groups_.status), 4, stream_);
  if (status != 0) found += "the status word is " + std::to_string(status) + '\n';
  if (found.empty()) return found;
  plumb_plan_info plan{.size = sizeof plan};
  explain(&plan);
  std::ostringstream line;
  line << '[' << plan.kernel << "] " << name_of(Pair{scaled_.a, scaled_.b}) << ' ' << problem_.m << 'x' << problem_.n
       << 'x' << problem_.k;
  if (scaled_.grouping != kDense) line << ' ' << name_of(static_cast<plumb_grouping>(scaled_.grouping));
  return line.str() + ": " + found;
}

std::string ScaledTrial::description() const {
  std::ostringstream out;
  out << "  " << name_of(Pair{scaled_.a, scaled_.b});
  if (scaled_.grouping != kDense) {
    out << ", " << name_of(static_cast<plumb_grouping>(scaled_.grouping)) << ", tail " << scaled_.tail << ", sizes";
    for (std::size_t i = 0; i < std::min<std::size_t>(scaled_.sizes.size(), 24); ++i) out << ' ' << scaled_.sizes[i];
  }
  out << '\n';
  print_matrix(out, "a's scales", args.a_scaling.scales, scaled_.a.scales.place);
  print_matrix(out, "b's scales", args.b_scaling.scales, scaled_.b.scales.place);
  return out.str() + Trial::description();
}

void expect_right(ScaledCase problem) {
  if (has_failed_enough()) return;
  while (backend::device() == PLUMB_HOST) {
    const Case whole = whole_of(problem);
    const double copies = has_offsets(problem.grouping) ? 1 : whole.batch;
    const bool m_is_free =
        problem.grouping == kDense || problem.grouping == PLUMB_SPLIT_N || problem.grouping == PLUMB_SPLIT_K;
    const bool shrinks_m = problem.grouping == PLUMB_SPLIT_N || (m_is_free && whole.m > whole.n);
    std::int64_t& extent = shrinks_m ? problem.base.m : problem.base.n;
    if (copies * whole.m * whole.n * whole.k <= backend::affordable_work() || extent <= 3) break;
    extent = extent * 2 / 3;
  }
  expect_right(ScaledTrial(problem));
}

}  // namespace plumb::rig
