#include "selftest/report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "gemm/gpu.hpp"

namespace plumb::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string verdict_of(const Result& result) {
  if (result.skipped) return "skipped";
  return result.fault.empty() ? "ok" : "FAILED";
}

Json as_json(const Result& result) {
  Json json{{"name", result.name}, {"verdict", verdict_of(result)}, {"kernel", result.kernel}};
  if (!result.fault.empty()) json["fault"] = result.fault;
  if (result.microseconds > 0) json["time_us"] = result.microseconds;
  return json;
}

Json as_json(const Results& results) {
  Json list = Json::array();
  for (const Result& result : results) list.push_back(as_json(result));
  return list;
}

}  // namespace

std::string text_line(const Result& result) {
  return fmt::format("{:<7} {:<52} {}{}\n{}", verdict_of(result), result.name,
                     result.skipped ? "needs a GPU" : result.kernel,
                     result.microseconds > 0 ? fmt::format(", {:.1f} us", result.microseconds) : "",
                     result.fault.empty() ? "" : "        " + result.fault + '\n');
}

std::string text_totals(const Results& results) {
  const auto count = [&](const char* verdict) { return std::ranges::count(results, verdict, verdict_of); };
  return fmt::format("{} passed, {} failed, {} skipped\n", count("ok"), count("FAILED"), count("skipped"));
}

std::string json_line(const Result& result) { return as_json(result).dump() + '\n'; }

std::optional<Result> from_json_line(const std::string& line) {
  const Json json = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!json.contains("name")) return std::nullopt;
  return Result{{json.value("kernel", ""), json.value("fault", ""), json.value("time_us", 0.0)}, json["name"]};
}

std::string json_report(int device, const Results& results, const std::optional<Sm100Trial>& trial) {
  Json report{{"version", 1}, {"plumb", plumb_version()}, {"device", device == PLUMB_HOST ? "host" : gpu_name(device)}};
  if (device != PLUMB_HOST) {
    const GpuFacts facts = gpu_facts(device);
    report["capability"] = fmt::format("{}.{}", facts.major, facts.minor);
    report["multiprocessors"] = facts.multiprocessors;
    report["driver_cuda_version"] = facts.driver_version;
  }
  report["ok"] = none_failed(results);
  report["checks"] = as_json(results);
  if (trial) {
    report["sm100"] = {{"ok", none_failed(trial->results)},
                       {"speedup", trial->speedup ? Json(*trial->speedup) : Json()},
                       {"enable", trial->enable},
                       {"advice", trial->advice},
                       {"checks", as_json(trial->results)}};
  }
  return report.dump(2) + '\n';
}

}  // namespace plumb::cli
