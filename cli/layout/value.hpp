#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "plumb/layout/swizzled_layout.hpp"
#include "plumb/layout/tiling.hpp"

namespace plumb::cli {

/// What an expression of the layout calculator can stand for.
using Value = std::variant<IntTuple, Layout, Tiler, Swizzle, SwizzledLayout>;

std::string describe(const Value& value);

/// Conversions that throw plumb::Error when the value is of the wrong kind. A shape is its column-major layout.
Tiler as_tiler(const Value& value);
SwizzledLayout as_drawable(const Value& value);

struct Function {
  std::string_view name;
  std::string_view parameters;
  std::size_t min_arguments;
  std::size_t max_arguments;
  Value (*apply)(const std::vector<Value>&);
};

/// The calculator's functions, under CuTe's names.
const std::vector<Function>& layout_functions();

}  // namespace plumb::cli
