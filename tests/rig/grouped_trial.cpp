#include "rig/grouped_trial.hpp"

#include <algorithm>
#include <numeric>
#include <sstream>
#include <utility>

namespace plumb::rig {
namespace {

constexpr int index_of(Input input) { return static_cast<int>(input); }

/// The operands of all groups together, as a batch. A list has none: only its types count.
Case whole_of(const GroupedCase& problem) {
  Case whole = problem.base;
  whole.batch = std::ssize(problem.sizes);
  if (problem.is_list()) {
    whole.m = whole.n = whole.k = 0;
    whole.alpha_type = whole.beta_type = PLUMB_NO_DTYPE;
    if (whole.addend == Addend::none) whole.addend = Addend::separate;
    whole.bias = Bias::row;
    return whole;
  }
  for (Storage* storage : {&whole.a, &whole.b}) {
    if (std::exchange(storage->shared, false)) storage->batch_sign = 0;
  }
  const std::int64_t total = std::reduce(problem.sizes.begin(), problem.sizes.end(), problem.tail);
  if (problem.grouping == PLUMB_SPLIT_M) {
    whole.m = total;
    whole.a.shared = whole.c.shared = whole.d.shared = true;
  } else if (problem.grouping == PLUMB_SPLIT_N) {
    whole.n = total;
    whole.b.shared = whole.c.shared = whole.d.shared = true;
  } else if (problem.grouping == PLUMB_SPLIT_K) {
    whole.k = total;
    whole.a.shared = whole.b.shared = true;
  } else {
    whole.m = (problem.sizes.empty() ? 0 : std::ranges::max(problem.sizes)) + problem.tail;
  }
  return whole;
}

Fill part(Fill whole, Position first, std::int64_t rows, std::int64_t cols) {
  if (whole.matrix.dtype == PLUMB_NO_DTYPE) return whole;
  whole.origin = whole.matrix.offset(first);
  whole.matrix.data = reinterpret_cast<const void*>(whole.matrix.address(first));
  whole.matrix.batch = 1;
  whole.matrix.rows = rows;
  whole.matrix.cols = cols;
  return whole;
}

template <typename Work>
Each<Work> upload_table(const std::vector<Work>& jobs, std::deque<Window>& tables, backend::Stream stream) {
  using Row = typename Each<Work>::Row;
  std::vector<Row> rows;
  rows.reserve(jobs.size());
  std::int64_t total = 0;
  for (const Work& work : jobs) {
    rows.push_back({total, work});
    total += work.count();
  }
  if (total == 0) return {};
  const Window& table = tables.emplace_back(rows.size() * sizeof(Row));
  backend::upload(table.address(), rows.data(), table.bytes(), stream);
  return {table.pointer<Row>(), std::ssize(rows), total};
}

}  // namespace

/// Places the groups of a list one after another, in one buffer for each operand, with POISON between them.
class GroupedTrial::Arenas {
 public:
  static constexpr int kOutput = kInputs.size();

  plumb_matrix place(int arena, const Storage& storage, int dtype, std::int64_t rows, std::int64_t cols) {
    plumb_matrix matrix = strided(storage, static_cast<plumb_dtype>(dtype), 1, rows, cols);
    const auto [below, span] = reach_of(matrix);
    if (span == 0) return matrix;  // Its address stays null.
    const std::int64_t aligned = used[arena] == 0 ? 0 : (used[arena] + 31) / 16 * 16;
    const std::int64_t start = aligned + storage.offset * bytes_of(dtype);
    used[arena] = start + span;
    matrix.data = reinterpret_cast<const void*>(base[arena] + start + below);
    return matrix;
  }

  std::array<std::uintptr_t, kOutput + 1> base{};
  std::array<std::int64_t, kOutput + 1> used{};
};

GroupedTrial::GroupedTrial(const GroupedCase& problem, backend::Stream stream)
    : Trial(whole_of(problem), stream, WithoutWorkspace{}), grouped_(problem) {
  groups = {sizeof groups, problem.grouping, problem.is_list() ? 0 : problem.index_bytes, std::ssize(problem.sizes)};
  const std::size_t bytes = groups.count * (problem.is_list() ? sizeof(plumb_group) : problem.index_bytes);
  if (problem.grouping != PLUMB_HOST_LIST && bytes != 0) {
    sources_[index_of(Input::groups)].window = &windows_.emplace_back(bytes, Place::last);
    groups.data = windows_.back().pointer();
  }
  status_window_ = &windows_.emplace_back(sizeof(std::int32_t), Place::inside, 4);
  if (problem.has_status) groups.status = status_window_->pointer<std::int32_t>();
  if (problem.is_list()) add_arenas();
  resize(problem.sizes);

  std::size_t queried = 0;
  plumb_grouped_mm_workspace_size(&args, &groups, &queried);  // A refusal shows again at the launch.
  add_workspace(queried);
}

void GroupedTrial::add_arenas() {
  Arenas measured;
  describe_list(measured);
  const Case& base = grouped_.base;
  const std::array places{base.a.place,  base.b.place,  base.c.place, base.bias_storage.place,
                          Place::inside, Place::inside, base.d.place};
  for (int arena = 0; arena <= Arenas::kOutput; ++arena) {
    const Window& window = windows_.emplace_back(measured.used[arena], places[arena], 0, 1 << 14);
    (arena == Arenas::kOutput ? output_window_ : sources_[arena].window) = &window;
  }
}

void GroupedTrial::resize(const Sizes& sizes) {
  grouped_.sizes = sizes;
  backend::wait(stream_);
  tables_.clear();
  if (grouped_.is_list()) {
    Arenas arenas;
    for (const Input input : kInputs) arenas.base[index_of(input)] = source(input).window->address();
    arenas.base[Arenas::kOutput] = output_window_->address();
    describe_list(arenas);
    if (groups.data != nullptr) upload_description(entries.data(), entries.size() * sizeof entries[0]);
  } else {
    describe_split();
  }
  upload_pieces();
}

void GroupedTrial::describe_split() {
  pieces_.clear();
  Sizes indices;
  std::int64_t begin = 0;
  for (const std::int64_t size : grouped_.sizes) {
    add_piece(part_of_whole(std::ssize(indices), begin, size), std::ssize(indices));
    indices.push_back(begin + size);
    if (grouped_.grouping != PLUMB_MASKED) begin += size;
  }
  if (grouped_.grouping <= PLUMB_SPLIT_N) {
    const std::int64_t axis = grouped_.grouping == PLUMB_SPLIT_M ? problem_.m : problem_.n;
    Piece tail = part_of_whole(0, begin, axis - begin);
    for (const Input unread : {Input::a, Input::b, Input::bias}) tail.fills[index_of(unread)] = {};
    tail.verify.activation = PLUMB_NO_ACTIVATION;
    add_piece(tail, groups.count);
  }

  expected_status_ = grouped_.bad_indices.empty() ? 0 : PLUMB_SIZES_CLAMPED;
  if (expected_status_ != 0) indices = grouped_.bad_indices;
  if (indices.empty()) return;
  const std::vector<std::int32_t> narrow(indices.begin(), indices.end());
  upload_description(grouped_.index_bytes == 4 ? static_cast<const void*>(narrow.data()) : indices.data(),
                     indices.size() * grouped_.index_bytes);
}

GroupedTrial::Piece GroupedTrial::part_of_whole(std::int64_t group, std::int64_t begin, std::int64_t size) const {
  Case shape = problem_;
  std::int64_t row = 0, col = 0, depth = 0;
  if (grouped_.grouping == PLUMB_SPLIT_N) {
    std::tie(col, shape.n) = std::pair(begin, size);
  } else if (grouped_.grouping == PLUMB_SPLIT_K) {
    std::tie(depth, shape.k) = std::pair(begin, size);
  } else {
    std::tie(row, shape.m) = std::pair(begin, size);
  }
  const Position corner{group, row, col};
  const bool bias_is_row = shape.bias == Bias::row;
  Piece piece{verification(),
              {part(source(Input::a).fill, {group, row, depth}, shape.m, shape.k),
               part(source(Input::b).fill, {group, depth, col}, shape.k, shape.n),
               part(source(Input::c).fill, corner, shape.m, shape.n),
               part(source(Input::bias).fill, corner, bias_is_row ? 1 : shape.m, bias_is_row ? shape.n : 1)}};
  piece.verify.d = part({{args.d}}, corner, shape.m, shape.n).matrix;
  piece.verify.sum_error = sum_error(shape);
  return piece;
}

void GroupedTrial::describe_list(Arenas& arenas) {
  pieces_.clear();
  entries.assign(grouped_.sizes.size(), {});
  expected_status_ = 0;
  for (int group = 0; group < std::ssize(entries); ++group) {
    const Piece piece = place_member(group, arenas, entries[group]);
    if (grouped_.spoil && grouped_.spoil(group, entries[group])) {
      expected_status_ = PLUMB_GROUP_SKIPPED;
    } else {
      add_piece(piece, group);
    }
  }
}

GroupedTrial::Piece GroupedTrial::place_member(int group, Arenas& arenas, plumb_group& entry) const {
  Case member = grouped_.base;
  member.m = grouped_.sizes[group];
  if (grouped_.vary) grouped_.vary(group, member);
  member.input = problem_.input;
  member.tf32 = problem_.tf32;

  Piece piece{verification()};
  const auto add = [&](Input input, const plumb_matrix& matrix) {
    piece.fills[index_of(input)] = {{matrix}, member.values, (problem_.seed << 24) + group * 8 + index_of(input)};
    return matrix;
  };
  const auto place = [&](Input input, const Storage& storage, int dtype, std::int64_t rows, std::int64_t cols) {
    return add(input, arenas.place(index_of(input), storage, dtype, rows, cols));
  };
  const auto scalar = [&](Input input, float value, plumb_dtype dtype) -> plumb_scalar {
    if (dtype == PLUMB_NO_DTYPE) return {.value = value};
    const plumb_matrix element = arenas.place(index_of(input), {}, dtype, 1, 1);
    piece.fills[index_of(input)] = {{element}, Fill::constant, 0, value};
    return in_memory(input, value, element);
  };

  const plumb_matrix a = place(Input::a, member.a, args.a.dtype, member.m, member.k);
  const plumb_matrix b = place(Input::b, member.b, args.b.dtype, member.k, member.n);
  const plumb_matrix d = arenas.place(Arenas::kOutput, member.d, args.d.dtype, member.m, member.n);
  plumb_matrix c{};
  if (member.addend == Addend::in_place && args.c.dtype == d.dtype) {
    c = add(Input::c, d);
  } else if (member.addend != Addend::none) {
    c = place(Input::c, member.c, args.c.dtype, member.m, member.n);
  }
  member.bias_storage.order = Order::row;
  plumb_matrix bias{};
  if (member.bias != Bias::none) bias = place(Input::bias, member.bias_storage, args.bias.dtype, 1, member.n);

  entry = {member.m,
           member.n,
           member.k,
           a.data,
           b.data,
           c.data,
           bias.data,
           const_cast<void*>(d.data),
           a.row_stride,
           a.col_stride,
           b.row_stride,
           b.col_stride,
           c.row_stride,
           c.col_stride,
           d.row_stride,
           d.col_stride,
           bias.col_stride,
           scalar(Input::alpha, member.alpha, member.alpha_type),
           scalar(Input::beta, member.beta, member.beta_type)};
  piece.verify.d = {d};
  piece.verify.alpha = member.alpha;
  piece.verify.beta = member.beta;
  piece.verify.sum_error = sum_error(member);
  return piece;
}

void GroupedTrial::add_piece(Piece piece, std::int64_t group) {
  Verify& verify = piece.verify;
  if (verify.d.count() == 0) return;
  verify.a = piece.fills[index_of(Input::a)].matrix;
  verify.b = piece.fills[index_of(Input::b)].matrix;
  verify.c = piece.fills[index_of(Input::c)];
  verify.bias = piece.fills[index_of(Input::bias)];
  verify.group = group;
  verify.expects_nan = grouped_.odd_groups_hold_nan && group % 2 == 1 && verify.a.cols != 0;
  if (verify.expects_nan) piece.fills[index_of(Input::a)] = piece.fills[index_of(Input::b)] = {};
  if (verify.beta == 0) piece.fills[index_of(Input::c)] = {};
  pieces_.push_back(piece);
}

void GroupedTrial::upload_description(const void* data, std::size_t bytes) {
  const Window& copy = tables_.emplace_back(bytes);
  backend::upload(copy.address(), data, bytes, stream_);
  description_ = {source(Input::groups).window->address(), copy.address(), static_cast<std::int64_t>(bytes / 4)};
}

void GroupedTrial::upload_pieces() {
  std::vector<Verify> verifications;
  verifications.reserve(pieces_.size());
  for (const Piece& piece : pieces_) verifications.push_back(piece.verify);
  verifications_ = upload_table(verifications, tables_, stream_);
  for (const Input input : kInputs) {
    std::vector<Fill> fills;
    for (const Piece& piece : pieces_) {
      if (const Fill& fill = piece.fills[index_of(input)]; fill.count() != 0) fills.push_back(fill);
    }
    fills_[index_of(input)] = upload_table(fills, tables_, stream_);
  }
}

Job GroupedTrial::filler(Input input) const {
  if (input == Input::groups) return description_;
  if (input >= Input::alpha && !grouped_.is_list()) return Trial::filler(input);
  return fills_[index_of(input)];
}

void GroupedTrial::launch() const {
  plumb_groups given = groups;
  std::vector<plumb_group> host_list;
  if (groups.grouping == PLUMB_HOST_LIST) {
    host_list = entries;
    given.data = host_list.data();
  }
  throw_if_failed(plumb_grouped_mm(&args, &given, workspace, workspace_bytes, stream_));
  // The call must have read a host list by now.
  if (!host_list.empty()) explicit_bzero(host_list.data(), host_list.size() * sizeof host_list[0]);
}

std::string GroupedTrial::faults() const {
  std::string found = Trial::faults();
  suspect_ = read_report().mistakes.samples[0].position.batch;
  std::array<std::int32_t, 3> words{};  // The status and its neighbours.
  backend::download(words.data(), status_window_->address() - 4, sizeof words, stream_);
  const std::int32_t expected = groups.status != nullptr ? expected_status_ : -1;
  if (words[1] != expected) {
    found += "the status is " + std::to_string(words[1]) + ", not " + std::to_string(expected) + " (-1 is unwritten)\n";
  }
  if (words[0] != -1 || words[2] != -1) found += "a word beside the status was written\n";
  return found;
}

std::vector<char> GroupedTrial::output_bytes() const {
  std::vector<char> bytes(output_window_->bytes());
  backend::download(bytes.data(), output_window_->address(), bytes.size(), stream_);
  return bytes;
}

std::int64_t GroupedTrial::output_elements() const {
  std::int64_t count = 0;
  for (const Piece& piece : pieces_) count += piece.verify.d.count();
  return count;
}

plumb_status GroupedTrial::explain(plumb_plan_info* plan) const {
  return plumb_grouped_mm_explain(&args, &groups, plan);
}

bool GroupedTrial::is_light() const {
  plumb_plan_info plan{.size = sizeof plan};
  return explain(&plan) == PLUMB_OK && std::string_view(plan.kernel).starts_with("light");
}

std::string GroupedTrial::description() const {
  std::ostringstream out;
  const auto print = [&](const char* name, const Sizes& values) {
    out << "; " << name;
    for (std::size_t i = 0; i < std::min<std::size_t>(values.size(), 64); ++i) out << ' ' << values[i];
  };
  out << "  " << name_of(grouped_.grouping) << ", " << groups.count << " groups, index_bytes " << groups.index_bytes;
  print("sizes", grouped_.sizes);
  if (!grouped_.bad_indices.empty()) print("given as", grouped_.bad_indices);
  out << "\n  (a position is [group, row, col] within the group; group " << groups.count << " is the tail)\n";
  for (const Piece& piece : pieces_) {
    const Verify& group = piece.verify;
    if (group.group < suspect_) continue;
    out << "  group " << group.group << " has alpha " << group.alpha << ", beta " << group.beta << " and\n";
    print_matrix(out, "  a", group.a);
    print_matrix(out, "  b", group.b);
    print_matrix(out, "  d", group.d);
    print_matrix(out, "  c", group.c.matrix);
    print_matrix(out, "  bias", group.bias.matrix);
    break;
  }
  return out.str() + Trial::description();
}

void expect_right(const GroupedCase& problem) {
  if (has_failed_enough()) return;
  const GroupedTrial trial(problem);
  expect_right(trial);
  if (!trial.is_light()) return;
  // Most tests' groups are small, and must still reach the set-up kernel and those that follow it.
  GroupedCase invariant = problem;
  invariant.base.batch_invariant = true;
  expect_right(GroupedTrial(invariant));
}

}  // namespace plumb::rig
