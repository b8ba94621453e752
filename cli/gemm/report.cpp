#include "gemm/report.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "gemm/request.hpp"

namespace plumb::cli {
namespace {

double teraflops(const plumb_matmul_args& product, double seconds) {
  const double operations = 2.0 * product.d.batch * product.d.rows * product.d.cols * product.a.cols;
  return operations == 0 ? 0 : operations / seconds / 1e12;
}

std::string duration(double seconds) {
  return seconds < 1e-2 ? fmt::format("{:.2f} us", seconds * 1e6) : fmt::format("{:.2f} ms", seconds * 1e3);
}

}  // namespace

std::string text_report(const plumb_matmul_args& product, const Measurement& measurement, const Verdict& verdict) {
  const plumb_matrix& d = product.d;
  const plumb_plan_info& plan = measurement.plan;
  const std::string batch = d.batch == 1 ? "" : fmt::format("{} times ", d.batch);
  const std::string scope = verdict.checked == verdict.elements
                                ? fmt::format("all {}", verdict.elements)
                                : fmt::format("a sample of {} of the {}", verdict.checked, verdict.elements);
  return fmt::format("problem    {}{} x {} x {}, {} to {}\n", batch, d.rows, d.cols, product.a.cols,
                     kTypeNames[product.a.dtype], kTypeNames[d.dtype]) +
         fmt::format("back end   {} ({})\n", plan.backend, measurement.device) +
         fmt::format("kernel     {}\nwhy        {}\nworkspace  {} bytes\n", plan.kernel, plan.reason,
                     plan.workspace_bytes) +
         fmt::format("error      {:.2g} of the largest value, against FP64 on {} elements: {}\n", verdict.error, scope,
                     verdict.wrong == 0 ? "within rounding" : fmt::format("{} are WRONG", verdict.wrong)) +
         fmt::format("time       {}\nspeed      {:.4g} TFLOP/s\n", duration(measurement.seconds),
                     teraflops(product, measurement.seconds));
}

std::string json_report(const plumb_matmul_args& product, const Measurement& measurement, const Verdict& verdict) {
  nlohmann::ordered_json report;
  report["version"] = 1;
  report["m"] = product.d.rows;
  report["n"] = product.d.cols;
  report["k"] = product.a.cols;
  report["batch"] = product.d.batch;
  report["dtype"] = kTypeNames[product.a.dtype];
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
  report["time_us"] = measurement.seconds * 1e6;
  report["tflops"] = teraflops(product, measurement.seconds);
  return report.dump(2) + '\n';
}

}  // namespace plumb::cli
