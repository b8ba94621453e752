#pragma once

#include <string_view>

#include "ir/ir.hpp"
#include "ir/limits.hpp"

namespace plumb::check {

// Whether the text starts as PTX does: with `.version`, after any comments.
bool looks_like_ptx(std::string_view text);

// Throws BadInput, with a line number, if the text is cut short or past a limit.
Module read_ptx(std::string_view text, const Deadline& deadline = {});

}  // namespace plumb::check
