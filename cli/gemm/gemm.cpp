#include "gemm/gemm.hpp"

#include <chrono>
#include <ostream>
#include <stdexcept>

#include "gemm/gpu.hpp"
#include "gemm/report.hpp"

namespace plumb::cli {
namespace {

Measurement measure_on_cpu(const Call& product, bool timed) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> seconds;
  const Clock::time_point enough = Clock::now() + std::chrono::seconds(1);
  do {
    const Clock::time_point start = Clock::now();
    product.run();
    seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  } while (timed && seconds.size() < 7 && Clock::now() < enough);
  return {"host", product.explain(0), median(seconds)};
}

}  // namespace

int find_device(const std::string& name) {
  if (name == "cpu") return PLUMB_HOST;
  const int count = plumb_device_count();
  if (name == "auto") return count > 0 ? 0 : PLUMB_HOST;
  for (int device = 0; device < count; ++device) {
    if (name == std::to_string(device)) return device;
  }
  throw std::invalid_argument("--device is '" + name + "'; it must be auto, cpu or the number of a GPU, and " +
                              (count == 0 ? "none was found" : "the last is " + std::to_string(count - 1)));
}

Outcome run_and_verify(int device, const GemmRequest& request, Operands& operands) {
  const Matmul& product = operands.product();
  const Measurement measurement = device == PLUMB_HOST ? measure_on_cpu({product, operands.division()}, request.timed)
                                                       : measure_on_gpu(device, request, operands);
  const bool fp8 = product.a.dtype == PLUMB_E4M3 || product.b.dtype == PLUMB_E4M3;
  return {measurement, verify(operands.division().parts(operands.reference()), fp8)};
}

bool run_gemm(const GemmRequest& request, std::ostream& out) {
  const int device = find_device(request.device);
  Operands operands(request);
  const auto [measurement, verdict] = run_and_verify(device, request, operands);
  out << (request.json ? json_report : text_report)(operands, measurement, verdict);
  return verdict.wrong == 0;
}

}  // namespace plumb::cli
