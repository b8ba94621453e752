// The wording of validation errors.
#pragma once

#include <array>
#include <cstdint>
#include <sstream>

#include "plumb/core/error.hpp"

namespace plumb::detail {

struct TypeName {
  std::int32_t dtype;
};
struct Shape {
  const plumb_matrix& matrix;
};
struct Strides {
  const plumb_matrix& matrix;
};

inline std::ostream& operator<<(std::ostream& out, TypeName type) {
  constexpr std::array kNames{"PLUMB_NO_DTYPE", "BF16", "FP16", "FP32", "FP64", "E4M3", "E5M2", "E2M1", "E8M0"};
  if (type.dtype >= 0 && type.dtype < std::ssize(kNames)) return out << kNames[type.dtype];
  return out << type.dtype << " (not a plumb_dtype)";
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
