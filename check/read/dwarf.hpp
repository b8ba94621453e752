// The names of kernels' parameters and of their fields, which only a build with -G has.
#pragma once

#include <string_view>

#include "ir/ir.hpp"

namespace plumb::check {

// By function, from the sections .debug_info and .debug_abbrev. It stops at whatever it does not understand.
std::map<std::string, FieldNames> read_field_names(std::string_view info, std::string_view abbreviations);

}  // namespace plumb::check
