// The wording of validation errors.
#pragma once

#include <bit>
#include <cstdint>
#include <sstream>

#include "plumb/core/error.hpp"
#include "plumb/core/format.hpp"

namespace plumb::detail {

struct TypeName {
  std::int32_t dtype;
};
/// Some rows of a table.
template <class Table>
struct Names {
  const Table& table;
  Set rows;
};
template <class Table>
Names(const Table&, Set) -> Names<Table>;
struct Shape {
  const plumb_matrix& matrix;
};
struct Strides {
  const plumb_matrix& matrix;
};

inline std::ostream& operator<<(std::ostream& out, TypeName type) {
  if (has_row(kDTypes, type.dtype)) return out << kDTypes[type.dtype].name;
  return out << type.dtype << " (not a plumb_dtype)";
}
/// Such as "BF16, FP16 or FP32".
template <class Table>
std::ostream& operator<<(std::ostream& out, Names<Table> names) {
  for (Set left = names.rows; left != 0;) {
    out << names.table[std::countr_zero(left)].name;
    left &= left - 1;
    out << (left == 0 ? "" : (std::has_single_bit(left) ? " or " : ", "));
  }
  return out;
}
inline std::ostream& operator<<(std::ostream& out, Shape shape) {
  return out << '[' << shape.matrix.batch << ", " << shape.matrix.rows << ", " << shape.matrix.cols << ']';
}
inline std::ostream& operator<<(std::ostream& out, Strides strides) {
  const plumb_matrix& matrix = strides.matrix;
  return out << '[' << matrix.batch_stride << ", " << matrix.row_stride << ", " << matrix.col_stride << ']';
}

template <plumb_status Status = PLUMB_INVALID_ARGUMENT, typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(Parts... parts) {
  std::ostringstream message;
  message.imbue(std::locale::classic());
  (message << ... << parts);
  throw Error(Status, message.str());
}

}  // namespace plumb::detail
