#include "gemm/groups.hpp"

#include <fmt/format.h>

#include <numeric>
#include <stdexcept>

#include "plumb/core/operand.hpp"

namespace plumb::cli {
namespace {

bool has_offsets(int grouping) {
  return grouping == PLUMB_SPLIT_M || grouping == PLUMB_SPLIT_N || grouping == PLUMB_SPLIT_K;
}

std::vector<std::int64_t> sizes_of(const GemmRequest& request, int grouping) {
  const char flag = grouping == PLUMB_SPLIT_N || grouping == PLUMB_SPLIT_K ? kGroupingNames[grouping][0] : 'm';
  const std::int64_t axis = std::array{request.m, request.n, request.k}[std::string_view("mnk").find(flag)];
  std::vector<std::int64_t> sizes = request.sizes;
  if (sizes.empty()) {
    if (!request.groups) throw std::invalid_argument("--grouping needs --groups or --sizes");
    const std::int64_t count = *request.groups;
    for (std::int64_t group = 0; group < count; ++group) {
      sizes.push_back(has_offsets(grouping) ? axis / count + (group < axis % count ? 1 : 0) : axis);
    }
  }
  if (request.groups && *request.groups != std::ssize(sizes)) {
    throw std::invalid_argument(fmt::format("--groups is {}, but --sizes lists {}", *request.groups, sizes.size()));
  }
  std::int64_t end = 0;
  for (const std::int64_t size : sizes) {
    end = size + (has_offsets(grouping) ? end : 0);
    if (end <= axis) continue;
    throw std::invalid_argument(fmt::format("--sizes reaches {}; {} must be at most --{}, {}", end,
                                            has_offsets(grouping) ? "their sum" : "each", flag, axis));
  }
  return sizes;
}

/// Drops the matrices, rows and columns before these.
void skip(plumb_matrix& matrix, std::int64_t group, std::int64_t row, std::int64_t col) {
  const detail::Operand whole{reinterpret_cast<std::uintptr_t>(matrix.data), matrix.batch_stride, matrix.row_stride,
                              matrix.col_stride, static_cast<DType>(matrix.dtype)};
  matrix.data = reinterpret_cast<const void*>(whole.address_of(matrix.batch == 1 ? 0 : group, row, col));
  matrix.batch = 1;
}

Matmul part_of(Matmul product, int grouping, std::int64_t group, std::int64_t begin, std::int64_t size) {
  std::int64_t row = 0, col = 0, depth = 0;
  if (grouping == PLUMB_SPLIT_N) {
    col = begin;
    product.b.cols = product.c.cols = product.d.cols = product.bias.cols = size;
  } else if (grouping == PLUMB_SPLIT_K) {
    depth = begin;
    product.a.cols = product.b.rows = size;
  } else {
    row = begin;
    product.a.rows = product.c.rows = product.d.rows = size;
  }
  skip(product.a, group, row, depth);
  skip(product.b, group, depth, col);
  skip(product.c, group, row, col);
  skip(product.d, group, row, col);
  skip(product.bias, group, 0, col);
  skip(product.a_scaling.scales, group, 0, 0);  // Only a list's parts use these.
  skip(product.b_scaling.scales, group, 0, 0);
  return product;
}

plumb_group entry_for(const Matmul& part) {
  const plumb_matrix &a = part.a, &b = part.b, &c = part.c, &d = part.d;
  return {.m = d.rows,
          .n = d.cols,
          .k = a.cols,
          .a = a.data,
          .b = b.data,
          .c = c.data,
          .bias = part.bias.data,
          .d = const_cast<void*>(d.data),
          .a_row_stride = a.row_stride,
          .a_col_stride = a.col_stride,
          .b_row_stride = b.row_stride,
          .b_col_stride = b.col_stride,
          .c_row_stride = c.row_stride,
          .c_col_stride = c.col_stride,
          .d_row_stride = d.row_stride,
          .d_col_stride = d.col_stride,
          .bias_stride = part.bias.col_stride,
          .alpha = part.alpha,
          .beta = part.beta};
}

}  // namespace

Division::Division(const GemmRequest& request)
    : grouping(request.grouping), a_batch(request.batch), b_batch(request.batch), d_batch(request.batch) {
  if (is_dense() && (request.groups || !request.sizes.empty())) grouping = PLUMB_SPLIT_M;
  if (is_dense()) return;
  if (request.batch != 1)
    throw std::invalid_argument(fmt::format("--batch is {}; groups have no batch", request.batch));
  sizes = sizes_of(request, grouping);
  if (grouping != PLUMB_SPLIT_M && grouping != PLUMB_SPLIT_K) a_batch = std::ssize(sizes);
  if (grouping != PLUMB_SPLIT_N && grouping != PLUMB_SPLIT_K) b_batch = std::ssize(sizes);
  if (grouping != PLUMB_SPLIT_M && grouping != PLUMB_SPLIT_N) d_batch = std::ssize(sizes);
}

std::vector<Matmul> Division::parts(const Matmul& whole) const {
  if (is_dense()) return {whole};
  std::vector<Matmul> parts;
  std::int64_t begin = 0;
  for (const std::int64_t size : sizes) {
    parts.push_back(part_of(whole, grouping, std::ssize(parts), begin, size));
    if (has_offsets(grouping)) begin += size;
  }
  if (grouping == PLUMB_SPLIT_M || grouping == PLUMB_SPLIT_N) {
    const std::int64_t axis = grouping == PLUMB_SPLIT_M ? whole.d.rows : whole.d.cols;
    Matmul tail = part_of(whole, grouping, 0, begin, axis - begin);
    tail.a.cols = tail.b.rows = 0;
    parts.emplace_back(tail.a, tail.b, tail.d, tail.device);
    parts.back().c = tail.c;
    parts.back().beta = tail.beta;
  }
  return parts;
}

Call::Call(const Matmul& whole, const Division& division) : whole_(whole), grouping_(division.grouping) {
  if (detail::is_in(grouping_, detail::kLists)) {
    for (const Matmul& part : division.parts(whole)) {
      const plumb_matrix &a = part.a_scaling.scales, &b = part.b_scaling.scales;
      entries_.push_back(entry_for(part));
      entry_scales_.push_back({a.data, b.data, a.row_stride, a.col_stride, b.row_stride, b.col_stride});
    }
  } else {
    indices_ = division.sizes;
    if (has_offsets(grouping_)) std::partial_sum(indices_.begin(), indices_.end(), indices_.begin());
  }
}

std::vector<std::byte> Call::description() const {
  std::vector<std::byte> bytes;
  if (grouping_ == PLUMB_HOST_LIST) return bytes;
  for (const auto part : {std::as_bytes(std::span(indices_)), std::as_bytes(std::span(entries_)),
                          std::as_bytes(std::span(entry_scales_))}) {
    bytes.insert(bytes.end(), part.begin(), part.end());
  }
  return bytes;
}

GroupedMatmul Call::grouped() const {
  Groups groups = detail::is_in(grouping_, detail::kLists)
                      ? Groups::list(entries_.data(), std::ssize(entries_), entry_scales_.data())
                      : Groups::masked(indices_.data(), std::ssize(indices_));
  groups.grouping = grouping_;
  if (copy_ != nullptr) {
    groups.data = copy_;
    groups.scales = reinterpret_cast<const plumb_group_scales*>(copy_ + entries_.size() * sizeof(plumb_group));
  }
  GroupedMatmul product(whole_.a, whole_.b, whole_.d, groups, whole_.device);
  static_cast<plumb_matmul_args&>(product) = whole_;
  return product;
}

std::size_t Call::workspace_size() const {
  return grouping_ == kDense ? whole_.workspace_size() : grouped().workspace_size();
}

plumb_plan_info Call::explain(std::size_t workspace_bytes) const {
  return grouping_ == kDense ? whole_.explain(workspace_bytes) : grouped().explain();
}

void Call::run(void* workspace, std::size_t workspace_bytes, void* stream) const {
  if (grouping_ == kDense) {
    whole_.run(workspace, workspace_bytes, stream);
  } else {
    grouped().run(workspace, workspace_bytes, stream);
  }
}

}  // namespace plumb::cli
