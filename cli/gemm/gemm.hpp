#pragma once

#include <iosfwd>

#include "gemm/request.hpp"

namespace plumb::cli {

/// Prints the report, and returns whether the result was right. Throws if the product cannot be run.
bool run_gemm(const GemmRequest& request, std::ostream& out);

}  // namespace plumb::cli
