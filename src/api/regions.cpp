#include "api/regions.hpp"

#include <cstdlib>

#include "problem/lines.hpp"
#include "problem/refuse.hpp"

namespace plumb::detail {
namespace {

bool has_elements(const plumb_matrix& matrix) {
  return present(matrix) && matrix.batch > 0 && matrix.rows > 0 && matrix.cols > 0;
}

std::uintptr_t aligned_address(const char* name, const void* data, std::int32_t dtype) {
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  const int bytes = size_of(static_cast<DType>(dtype));
  if ((address & (bytes - 1)) != 0) {
    refuse(name, " is at ", data, "; the address of ", TypeName{dtype}, " elements must be a multiple of ", bytes);
  }
  return address;
}

Footprint footprint(const plumb_matrix& matrix, const Operand& operand) {
  if (!has_elements(matrix) || !operand.present()) return {};
  Footprint bytes{operand.address,
                  size_of(operand.type),
                  {operand.batch_stride, operand.row_stride, operand.col_stride},
                  {matrix.batch - 1, matrix.rows - 1, matrix.cols - 1}};
  for (int i = 0; i < 3; ++i) {
    if (bytes.step[i] < 0) bytes.lowest += bytes.step[i] * bytes.element_bytes * bytes.last[i];
    bytes.step[i] = std::abs(bytes.step[i]) * bytes.element_bytes;
  }
  return bytes;
}

}  // namespace

Operand to_operand(const char* name, const plumb_matrix& matrix) {
  const auto type = static_cast<DType>(matrix.dtype);
  if (!has_elements(matrix)) return {.type = type};
  const std::int64_t limit = kMaxSpanBytes / size_of(type);
  std::int64_t span = 1;
  const auto checked = [&](std::int64_t extent, std::int64_t stride) -> std::int64_t {
    std::int64_t reach = 0;
    if (__builtin_mul_overflow(extent - 1, stride, &reach) || reach > limit - span || reach < span - limit) {
      refuse(name, " has shape ", Shape{matrix}, " and strides ", Strides{matrix}, "; it may span at most 2^58 bytes");
    }
    span += std::abs(reach);
    return extent == 1 ? 0 : stride;
  };
  return {aligned_address(name, matrix.data, matrix.dtype), checked(matrix.batch, matrix.batch_stride),
          checked(matrix.rows, matrix.row_stride), checked(matrix.cols, matrix.col_stride), type};
}

Scalar to_scalar(const char* name, const plumb_scalar& scalar) {
  if (scalar.data == nullptr) return {.value = scalar.value};
  if (!is_one_of(scalar.dtype, kScalarTypes)) {
    refuse(name, " has type ", TypeName{scalar.dtype}, "; it must be ", Names{kDTypes, kScalarTypes});
  }
  return {.address = aligned_address(name, scalar.data, scalar.dtype), .type = static_cast<DType>(scalar.dtype)};
}

void require_distinct_elements(const char* name, const plumb_matrix& matrix, const Operand& operand) {
  if (const Overlap found = self_overlap(footprint(matrix, operand)); found != Overlap::no) {
    refuse(name, " with shape ", Shape{matrix}, " and strides ", Strides{matrix}, verb(found),
           "itself; every element of the output needs its own address");
  }
}

Region region(const char* name, const plumb_matrix& matrix, const Operand& operand) {
  const Footprint bytes = footprint(matrix, operand);
  if (bytes.element_bytes != 0) {
    if (matrix.data == nullptr) refuse(name, " is null; with shape ", Shape{matrix}, " it must point to its elements");
    if (bytes.lowest > operand.address || bytes.lowest + bytes.span() < bytes.lowest) {
      refuse(name, " at ", matrix.data, " has shape ", Shape{matrix}, " and strides ", Strides{matrix},
             "; its elements must lie within the address space");
    }
  }
  return {name, matrix.data, bytes};
}

Region region(const char* name, const plumb_scalar& given, const Scalar& scalar) {
  return {name, given.data, {scalar.address, given.data != nullptr ? size_of(scalar.type) : 0}};
}

Region array_region(const char* name, const void* data, std::int64_t bytes, std::size_t alignment) {
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  if (bytes == 0) return {name, data, {}};
  if (data == nullptr) refuse(name, " is null; it must point to ", bytes, " bytes");
  if (address % alignment != 0) refuse(name, " is at ", data, "; its address must be a multiple of ", alignment);
  if (address + bytes < address) refuse(name, " at ", data, " must lie within the address space");
  return {name, data, {address, bytes}};
}

Region offsets_region(const char* name, const Offsets& offsets) {
  const std::int64_t bytes = offsets.count < 0 ? 0 : offsets.count * offsets.index_bytes;
  return array_region(name, reinterpret_cast<const void*>(offsets.address), bytes, offsets.index_bytes);
}

Region workspace_region(const void* workspace, std::size_t bytes) {
  const auto address = reinterpret_cast<std::uintptr_t>(workspace);
  if (workspace == nullptr && bytes != 0) refuse("workspace is null; workspace_bytes must then be 0, not ", bytes);
  if (bytes > kMaxSpanBytes || address + bytes < address) {
    refuse("workspace_bytes is ", bytes, "; the workspace at ", workspace, " must lie within the address space");
  }
  return {"workspace", workspace, {address, static_cast<std::int64_t>(bytes)}};
}

const char* verb(Overlap found) { return found == Overlap::yes ? " overlaps " : " cannot be shown not to overlap "; }

void require_no_overlap(const Region& written, const Region& other, const char* rule) {
  if (const Overlap found = overlap(written.bytes, other.bytes); found != Overlap::no) {
    refuse(written.name, " at ", written.data, verb(found), other.name, " at ", other.data, "; ", rule);
  }
}

}  // namespace plumb::detail
