// A grid has mode 0 down its rows and the other modes across. A layout of one mode is a single row.
#pragma once

#include <string>
#include <string_view>

#include "layout/accesses.hpp"
#include "plumb/layout/swizzled_layout.hpp"

namespace plumb::cli {

std::string render_offsets(const SwizzledLayout& tile);
std::string render_grid(const SwizzledLayout& tile);
std::string render_conflicts(const Accesses& accesses, int element_bits);
std::string render_svg(const SwizzledLayout& tile, const Accesses& accesses, std::string_view title, int element_bits);

}  // namespace plumb::cli
