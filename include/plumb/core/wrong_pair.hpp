// The words with which C and Python alike refuse two formats.
#pragma once

#include <bit>
#include <string>

#include "plumb/core/format.hpp"

namespace plumb::detail {

inline std::string wrong_pair(Format a, Format b) {
  const auto what_it_takes = [](Format format) {
    std::string words = std::string("; ") + row_of(format).name + " takes BF16, FP16";
    for (Set left = factors_of(format) & ~set_of(Format::none); left != 0; left &= left - 1)
      words.append(std::has_single_bit(left) ? " or " : ", ").append(kFormats[std::countr_zero(left)].name);
    return words;
  };
  return std::string("a is ") + row_of(a).name + " and b is " + row_of(b).name + ", which cannot be multiplied" +
         what_it_takes(a) + (b == a ? "" : what_it_takes(b));
}

}  // namespace plumb::detail
