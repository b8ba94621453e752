#pragma once

#include <iosfwd>

#include "gemm/measurement.hpp"
#include "gemm/operands.hpp"
#include "gemm/request.hpp"
#include "gemm/verify.hpp"

namespace plumb::cli {

/// For the value of --device.
int find_device(const std::string& name);

struct Outcome {
  Measurement measurement;
  Verdict verdict;
};
Outcome run_and_verify(int device, const GemmRequest& request, Operands& operands);

/// Prints the report, and returns whether the result was right. Throws if the product cannot be run.
bool run_gemm(const GemmRequest& request, std::ostream& out);

}  // namespace plumb::cli
