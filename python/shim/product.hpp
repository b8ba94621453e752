// torch.matmul's shape rules, lowered to as few of the library's strided batches as the strides allow.
#pragma once

#include <array>
#include <numeric>
#include <tuple>

#include "operands.hpp"

namespace plumb::detail::python {

inline Shape batch_shape(Shape shape) { return shape.first(shape.size() > 2 ? shape.size() - 2 : 0); }

inline std::vector<std::int64_t> result_shape(Shape a, Shape b) {
  if (a.empty() || b.empty()) fail(kValueError, a.empty() ? "a" : "b", " has shape []; it needs at least 1 dimension");
  require_equal_depths(a, b, b[batch_shape(b).size()]);
  std::vector<std::int64_t> shape;
  shape.reserve(std::max(a.size(), b.size()));
  shape.resize(std::max(batch_shape(a).size(), batch_shape(b).size()), 1);
  for (const Shape batch : {batch_shape(a), batch_shape(b)}) {
    auto joint = shape.end() - std::ssize(batch);
    for (const std::int64_t extent : batch) {
      if (*joint == 1) *joint = extent;
      if (extent != 1 && extent != *joint) {
        fail(kValueError, "a has shape ", to_text(a), " and b has shape ", to_text(b), "; their batch dimensions, ",
             *joint, " and ", extent, ", must be equal or 1");
      }
      ++joint;
    }
  }
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b.back());
  return shape;
}

class Product {
 public:
  /// Keeps a reference to `operands`.
  explicit Product(const Operands& operands) : operands_(operands) {
    lay_out_dimensions();
    collapse_batches();
  }

  [[nodiscard]] std::int64_t call_count() const {
    std::int64_t count = 1;
    for (const Dimension& loop : loops_) count *= loop.extent;
    return count;
  }

  [[nodiscard]] bool walks() const { return walk_.extents[0] != 0; }

  /// Sets the matrices of one call.
  void describe(std::int64_t call, plumb_matmul_args& args) const {
    PerRole offsets{};
    for (const Dimension& loop : loops_) {
      for (int role = 0; role < kRoleCount; ++role) offsets[role] += call % loop.extent * loop.strides[role];
      call /= loop.extent;
    }
    const auto matrix = [&](const Array& array, Role role, const Dimension& rows, const Dimension& cols) {
      return plumb_matrix{array.element(offsets[role]), array.dtype(),      batch_.extent,     rows.extent, cols.extent,
                          batch_.strides[role],         rows.strides[role], cols.strides[role]};
    };
    args.a = matrix(operands_.a, kA, rows_, depth_);
    args.b = matrix(operands_.b, kB, depth_, cols_);
    if (walks()) std::tie(args.batch_walk, args.a.batch, args.b.batch) = std::tie(walk_, walked_[kA], walked_[kB]);
    args.d = matrix(operands_.out, kOut, rows_, cols_);
    const auto describe_scales = [&](const Operand& operand, ScaleRoles roles, plumb_scaling& described,
                                     plumb_matrix& zero_points) {
      described = as_scaling(operand);
      zero_points = zero_points_of(operand);
      if (!operand.scaling) return;
      const auto place = [&](plumb_matrix& part, const Array& array, Role role) {
        part.data = array.element(offsets[role]);
        part.batch = batch_.extent;
        part.batch_stride = batch_.strides[role];
        if (&operand != &operands_.a || role == roles.global || !operand.scaling->per_row()) return;
        part.rows = rows_.extent;  // Batch dimensions may have joined the rows.
        part.row_stride = rows_.strides[role];
      };
      place(described.scales, operand.scaling->scales, roles.scales);
      if (operand.scaling->global) place(described.global_scale, *operand.scaling->global, roles.global);
      if (operand.scaling->zero_points) place(zero_points, *operand.scaling->zero_points, roles.zeros);
    };
    if (operands_.quantized()) {
      describe_scales(operands_.a, kOfA, args.a_scaling, args.a_zero_points);
      describe_scales(operands_.b, kOfB, args.b_scaling, args.b_zero_points);
    }
    if (operands_.c) args.c = matrix(*operands_.c, kC, rows_, cols_);
    if (operands_.bias) {
      args.bias = rows_.strides[kBias] == 0 ? matrix(*operands_.bias, kBias, {}, cols_)
                                            : matrix(*operands_.bias, kBias, rows_, {});
    }
  }

 private:
  enum Role { kA, kB, kOut, kC, kBias, kAScales, kAGlobal, kAZeros, kBScales, kBGlobal, kBZeros, kRoleCount };
  struct ScaleRoles {
    Role scales, global, zeros;
  };
  static constexpr ScaleRoles kOfA{kAScales, kAGlobal, kAZeros}, kOfB{kBScales, kBGlobal, kBZeros};
  using PerRole = std::array<std::int64_t, kRoleCount>;

  /// An index of the product, and how far a step of it moves in each operand: 0 where the operand is broadcast.
  struct Dimension {
    std::int64_t extent = 1;
    PerRole strides{};
  };

  static std::int64_t step(const Array& array, int axis) { return array.shape[axis] == 1 ? 0 : array.strides[axis]; }

  void lay_out_dimensions() {
    const auto& [a, b, out, c, bias] = operands_;
    const std::vector<std::int64_t> shape = result_shape(a.shape, b.shape);
    operands_.require_result_shape(shape);
    if (c) operands_.require_broadcast(*c);
    if (bias) operands_.require_broadcast(*bias);
    loops_.resize(shape.size());
    for (int axis = 0; axis < out.rank(); ++axis) loops_[axis].extent = shape[axis];
    broadcast(out, kOut, out.rank());
    if (c) broadcast(*c, kC, c->rank());
    if (bias) broadcast(*bias, kBias, bias->rank());

    // A vector has no rows as `a` and no columns as `b`, and nor has the result.
    const auto take_last = [&](const Array& array, Role role, int axis) {
      Dimension last = loops_.back();
      loops_.pop_back();
      last.strides[role] = step(array, axis);
      return last;
    };
    if (b.rank() > 1) cols_ = take_last(b, kB, b.rank() - 1);
    if (a.rank() > 1) rows_ = take_last(a, kA, a.rank() - 2);
    const int a_batches = std::max(a.rank() - 2, 0);
    const int b_batches = std::max(b.rank() - 2, 0);
    broadcast(a, kA, a_batches);
    broadcast(b, kB, b_batches);
    if (a.scaling) lay_out_scales(*a.scaling, kOfA);
    if (b.scaling) lay_out_scales(*b.scaling, kOfB);
    if (a.scaling && a.scaling->per_row()) rows_.strides[kAScales] = step(a.scaling->scales, a_batches);
    if (a.scaling && a.scaling->zero_points) rows_.strides[kAZeros] = step(*a.scaling->zero_points, a_batches);
    depth_ = {a.shape.back(), {step(a, a.rank() - 1), step(b, b_batches)}};
    if (bias && !bias_is_vector(rows_)) {
      fail(kValueError, "bias has shape ", to_text(bias->shape),
           "; it must hold one value for each column, or one for each row (pass a matrix as c)");
    }
  }

  void lay_out_scales(const Scaling& scaling, ScaleRoles roles) {
    broadcast(scaling.scales, roles.scales, scaling.scales.rank() - 2);
    if (scaling.global) broadcast(*scaling.global, roles.global, scaling.global->rank() - 2);
    if (scaling.zero_points) broadcast(*scaling.zero_points, roles.zeros, scaling.zero_points->rank() - 2);
  }

  /// Lines the array's first `count` axes up with the last dimensions.
  void broadcast(const Array& array, Role role, int count) {
    for (int axis = 0; axis < count; ++axis) loops_[loops_.size() - count + axis].strides[role] = step(array, axis);
  }

  [[nodiscard]] bool bias_is_vector(const Dimension& rows) const {
    return rows.strides[kBias] == 0 || cols_.strides[kBias] == 0;
  }

  /// Whether the rows of several matrices can be those of one.
  [[nodiscard]] bool can_be_rows(const Dimension& rows) const {
    const auto& scaling = operands_.a.scaling;
    const bool scales_follow =
        !scaling || scaling->per_row() || (scaling->row().block_rows == kWhole && rows.strides[kAScales] == 0);
    const auto fixed = [&](Role role) { return rows.strides[role] == 0; };
    const bool has_halves = scaling && scaling->global && !scaling->global->single();
    return scales_follow && !has_halves &&
           std::ranges::all_of(std::array{kB, kBScales, kBGlobal, kBZeros, kAGlobal}, fixed) && bias_is_vector(rows);
  }

  /// The one dimension that walks both, if every operand's `outer` step carries on where `inner` ends.
  static std::optional<Dimension> join(const Dimension& outer, const Dimension& inner) {
    if (inner.extent == 1) return outer;
    for (int role = 0; role < kRoleCount; ++role) {
      if (outer.strides[role] != inner.extent * inner.strides[role]) return std::nullopt;
    }
    return Dimension{outer.extent * inner.extent, inner.strides};
  }

  /// Folds one batch dimension into the rows or into another batch dimension, if any will go.
  bool fold_one() {
    for (auto outer = loops_.end(); outer != loops_.begin();) {
      --outer;
      const auto fold = [&](Dimension& inner, const Dimension& joined) {
        inner = joined;
        loops_.erase(outer);
        return true;
      };
      const auto taller = join(*outer, rows_);
      if (taller && can_be_rows(*taller)) return fold(rows_, *taller);
      for (Dimension& inner : loops_) {
        if (&inner == &*outer) continue;
        if (const auto joined = join(*outer, inner)) return fold(inner, *joined);
      }
    }
    return false;
  }

  /// The library cannot repack an operand that it walks, so large unaligned matrices are faster in a loop.
  [[nodiscard]] bool is_worth_walking(const Array& array) const {
    const std::int64_t chunk = array.dtype() == PLUMB_F32 ? 4 : 8;
    bool aligned = reinterpret_cast<std::uintptr_t>(array.element(0)) % 16 == 0;
    for (int axis = 0; axis < array.rank(); ++axis) aligned &= step(array, axis) == 1 || step(array, axis) % chunk == 0;
    return aligned || 1.0 * rows_.extent * cols_.extent * depth_.extent < 0x1p22;
  }

  /// Makes one batch of two or three dimensions that fold in all but `a` and `b`.
  bool walk_batches() {
    constexpr std::int64_t kMost = 1 << 30;
    if (operands_.quantized() || loops_.size() < 2 || loops_.size() > 3) return false;
    if (!is_worth_walking(operands_.a) || !is_worth_walking(operands_.b)) return false;
    std::vector<Dimension> inner_first(loops_.rbegin(), loops_.rend());
    inner_first.resize(3);
    Dimension batch;
    for (Dimension loop : loops_) {
      loop.strides[kA] = loop.strides[kB] = 0;
      const auto joined = batch.extent == 1 ? loop : join(batch, loop);
      if (!joined || joined->extent > kMost) return false;
      batch = *joined;
    }
    plumb_batch_walk walk{{static_cast<int>(inner_first[0].extent), static_cast<int>(inner_first[1].extent)}, {}, {}};
    for (const Role role : {kA, kB}) {
      std::int64_t& unit = batch.strides[role];
      for (const Dimension& loop : loops_) unit = std::gcd(unit, loop.strides[role]);
      walked_[role] = 1;
      for (int i = 0; i < 3 && unit != 0; ++i) {
        const std::int64_t units = inner_first[i].strides[role] / unit;
        if (units < 0 || units > kMost) return false;
        walked_[role] += units * (inner_first[i].extent - 1);
        (role == kA ? walk.a_steps : walk.b_steps)[i] = static_cast<int>(units);
      }
      if (walked_[role] > kMost) return false;
    }
    walk_ = walk;
    batch_ = batch;
    loops_.clear();
    return true;
  }

  void collapse_batches() {
    if (operands_.out.empty()) {
      batch_.extent = 0;
      loops_.clear();
    }
    std::erase_if(loops_, [](const Dimension& loop) { return loop.extent == 1; });
    while (fold_one()) {
    }
    if (loops_.empty() || walk_batches()) return;
    const auto longest = std::ranges::max_element(loops_, {}, &Dimension::extent);
    batch_ = *longest;
    loops_.erase(longest);
  }

  const Operands& operands_;
  Dimension batch_, rows_, cols_, depth_;
  std::vector<Dimension> loops_;  // The batch dimensions that one call cannot cover.
  plumb_batch_walk walk_{};
  std::array<std::int64_t, 2> walked_{};  // The batches of `a` and `b` under it.
};

}  // namespace plumb::detail::python
