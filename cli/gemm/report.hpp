#pragma once

#include <string>

#include "gemm/measurement.hpp"
#include "gemm/operands.hpp"
#include "gemm/verify.hpp"

namespace plumb::cli {

std::string text_report(const Operands& operands, const Measurement& measurement, const Verdict& verdict);
std::string json_report(const Operands& operands, const Measurement& measurement, const Verdict& verdict);

}  // namespace plumb::cli
