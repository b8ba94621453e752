#pragma once

#include <string>

#include "gemm/measurement.hpp"
#include "gemm/verify.hpp"

namespace plumb::cli {

std::string text_report(const plumb_matmul_args& product, const Measurement& measurement, const Verdict& verdict);
std::string json_report(const plumb_matmul_args& product, const Measurement& measurement, const Verdict& verdict);

}  // namespace plumb::cli
