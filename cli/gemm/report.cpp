#include "gemm/report.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "gemm/request.hpp"

namespace plumb::cli {
namespace {

double teraflops(const Operands& operands, double seconds) {
  double operations = 0;
  for (const Matmul& part : operands.division().parts(operands.product())) {
    operations += 2.0 * part.d.batch * part.d.rows * part.d.cols * part.a.cols;
  }
  return operations == 0 ? 0 : operations / seconds / 1e12;
}

const char* kind_name(const plumb_matrix& matrix, const plumb_scaling& scaling) {
  return kKindNames[scaling.format != 0 ? kind_of(static_cast<plumb_format>(scaling.format)) : matrix.dtype];
}

std::string duration(double seconds) {
  return seconds < 1e-2 ? fmt::format("{:.2f} us", seconds * 1e6) : fmt::format("{:.2f} ms", seconds * 1e3);
}

std::string timing(const Operands& operands, double seconds) {
  return fmt::format("time       {}\nspeed      {:.4g} TFLOP/s\n", duration(seconds), teraflops(operands, seconds));
}

}  // namespace

std::string text_report(const Operands& operands, const Measurement& measurement, const Verdict& verdict) {
  const Matmul& product = operands.product();
  const Division& division = operands.division();
  const plumb_matrix& d = product.d;
  const plumb_plan_info& plan = measurement.plan;
  const std::string batch = d.batch == 1 || !division.is_dense() ? "" : fmt::format("{} times ", d.batch);
  const std::string groups = division.is_dense() ? ""
                                                 : fmt::format(", in {} groups ({})", division.sizes.size(),
                                                               kGroupingNames[division.grouping]);
  const std::string scope = verdict.checked == verdict.elements
                                ? fmt::format("all {}", verdict.elements)
                                : fmt::format("a sample of {} of the {}", verdict.checked, verdict.elements);
  const std::string a = kind_name(product.a, product.a_scaling), b = kind_name(product.b, product.b_scaling);
  return fmt::format("problem    {}{} x {} x {}, {} to {}{}\n", batch, d.rows, d.cols, product.a.cols,
                     a == b ? a : a + " by " + b, kTypeNames[d.dtype], groups) +
         fmt::format("back end   {} ({})\n", plan.backend, measurement.device) +
         fmt::format("kernel     {}\nwhy        {}\nworkspace  {} bytes\n", plan.kernel, plan.reason,
                     plan.workspace_bytes) +
         fmt::format("error      {:.2g} of the largest value, against FP64 on {} elements: {}\n", verdict.error, scope,
                     verdict.wrong == 0 ? "within rounding" : fmt::format("{} are WRONG", verdict.wrong)) +
         (measurement.seconds ? timing(operands, *measurement.seconds) : "");
}

std::string json_report(const Operands& operands, const Measurement& measurement, const Verdict& verdict) {
  const Matmul& product = operands.product();
  const Division& division = operands.division();
  nlohmann::ordered_json report;
  report["version"] = 1;
  report["m"] = product.d.rows;
  report["n"] = product.d.cols;
  report["k"] = product.a.cols;
  report["batch"] = division.is_dense() ? product.d.batch : 1;
  if (!division.is_dense()) {
    report["grouping"] = kGroupingNames[division.grouping];
    report["groups"] = division.sizes.size();
  }
  report["dtype"] = kind_name(product.b, product.b_scaling);
  report["a_dtype"] = kind_name(product.a, product.a_scaling);
  report["out_dtype"] = kTypeNames[product.d.dtype];
  report["backend"] = measurement.plan.backend;
  report["device"] = measurement.device;
  report["kernel"] = measurement.plan.kernel;
  report["reason"] = measurement.plan.reason;
  report["workspace_bytes"] = measurement.plan.workspace_bytes;
  report["ok"] = verdict.wrong == 0;
  report["error"] = verdict.error;
  report["sampled"] = verdict.checked != verdict.elements;
  report["checked_elements"] = verdict.checked;
  report["wrong_elements"] = verdict.wrong;
  if (measurement.seconds) {
    report["time_us"] = *measurement.seconds * 1e6;
    report["tflops"] = teraflops(operands, *measurement.seconds);
  }
  return report.dump(2) + '\n';
}

}  // namespace plumb::cli
