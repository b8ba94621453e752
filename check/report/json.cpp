// Everything that is read or written as JSON: the report, SARIF and the baseline.
#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "report/baseline.hpp"
#include "report/report.hpp"
#include "rules/catalogue.hpp"
#include "rules/common/names.hpp"

namespace plumb::check {
namespace {

using Json = nlohmann::json;

constexpr int kReportVersion = 1;

std::string dump(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n'; }

Json field_json(Field field) { return {{"argument", field.argument}, {"offset", field.offset}}; }

Json frame_json(const Frame& frame) { return {{"file", frame.file}, {"line", frame.line}}; }

Json coverage_json(const Report& report) {
  const Coverage& c = report.outcome.coverage;
  Json json;
  for (const auto& [name, count] :
       std::initializer_list<std::pair<const char*, uint64_t>>{{"ptx_files", c.ptx_modules},
                                                               {"cubins", c.cubins},
                                                               {"kernels", c.kernels},
                                                               {"pdl_kernels", c.pdl_kernels},
                                                               {"sites", c.sites()},
                                                               {"proved", c.proved},
                                                               {"contract", c.contracts},
                                                               {"faulty", c.faults},
                                                               {"undecided", c.undecided},
                                                               {"unfollowed_calls", c.unfollowed_calls}}) {
    json[name] = count;
  }
  json["unknown_opcodes"] = report.outcome.unknown_opcodes;
  return json;
}

Json finding_json(const Finding& finding) {
  Json json;
  json["rule"] = finding.rule->id;
  json["severity"] = severity_name(finding.severity);
  json["message"] = finding.message;
  json["file"] = finding.frames.empty() ? Json() : Json(finding.frames[0].file);
  json["line"] = finding.frames.empty() ? Json() : Json(finding.frames[0].line);
  json["headline"] = finding.frames.empty() ? Json() : frame_json(finding.frames[headline_of(finding)]);
  json["reach"] = std::array{"every path", "some paths", "a loop with no trips"}[static_cast<size_t>(finding.reach)];
  json["input"] = finding.input;
  json["kernel"] = short_name(finding.kernel);
  json["symbol"] = finding.kernel;
  json["arch"] = finding.arch;
  json["code"] = finding.sass ? "sass" : "ptx";
  json["offset"] = finding.offset;
  json["notes"] = finding.notes;
  json["fix"] = finding.fix;
  json["sites"] = finding.sites;
  json["unchecked"] = finding.unchecked;
  json["kernels"] = 1 + finding.other_kernels.size();
  json["other_kernels"] = Json::array();
  for (const std::string& kernel : finding.other_kernels)
    json["other_kernels"].push_back({{"kernel", short_name(kernel)}, {"symbol", kernel}});
  json["frames"] = json["origins"] = json["contract"] = Json::array();
  for (const Frame& frame : finding.frames) json["frames"].push_back(frame_json(frame));
  for (const Field field : finding.origins) json["origins"].push_back(field_json(field));
  for (const Requirement& requirement : finding.contract) {
    Json clause = requirement.field ? field_json(*requirement.field) : Json::object();
    clause["subject"] = requirement.subject;
    clause["modulus"] = requirement.modulus;
    clause["remainder"] = requirement.remainder;
    json["contract"].push_back(clause);
  }
  json["witness"] = nullptr;
  if (const auto& witness = finding.witness)
    json["witness"] = {{"thread", witness->thread}, {"block", witness->block}, {"address", witness->address}};
  return json;
}

std::string uri(const std::string& path) {
  std::string encoded = path.starts_with('/') ? "file://" : "";
  for (const unsigned char c : path) {
    if ((c < 128 && std::isalnum(c)) ||
        std::string_view("/-._~").find(static_cast<char>(c)) != std::string_view::npos) {
      encoded += static_cast<char>(c);
    } else {
      encoded += {'%', "0123456789ABCDEF"[c >> 4], "0123456789ABCDEF"[c & 15]};
    }
  }
  return encoded;
}

Json sarif_text(std::string_view text) { return Json::object({{"text", text}}); }

// In a result's message, brackets would be links and braces placeholders.
Json sarif_message(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '{' || c == '}') escaped += c;
    if (c == '[' || c == ']') escaped += '\\';
    escaped += c;
  }
  return sarif_text(escaped);
}

Json sarif_location(const std::string& path, uint32_t line) {
  Json location;
  location["physicalLocation"]["artifactLocation"]["uri"] = uri(path);
  if (line) location["physicalLocation"]["region"]["startLine"] = line;
  return location;
}

Json sarif_kernel(const std::string& symbol) {
  return {{"name", short_name(symbol)}, {"decoratedName", symbol}, {"kind", "function"}};
}

std::string_view sarif_level(Severity severity) {
  return severity <= Severity::kWarning ? severity_name(severity) : "note";
}

Json sarif_result(const Finding& finding) {
  std::string text = finding.message;
  for (const std::string& note : finding.notes) text += '\n' + note;
  if (!finding.fix.empty()) text += "\nfix: " + finding.fix;
  const size_t own = headline_of(finding);
  Json location = finding.frames.empty() ? sarif_location(finding.input, finding.sass ? 0 : finding.offset)
                                         : sarif_location(finding.frames[own].file, finding.frames[own].line);
  location["logicalLocations"].push_back(sarif_kernel(finding.kernel));
  for (const std::string& kernel : finding.other_kernels) location["logicalLocations"].push_back(sarif_kernel(kernel));

  Json result;
  result["ruleId"] = finding.rule->id;
  result["ruleIndex"] = std::ranges::find(all_rules(), finding.rule) - all_rules().begin();
  result["level"] = sarif_level(finding.severity);
  result["message"] = sarif_message(text);
  result["locations"].push_back(location);
  result["occurrenceCount"] = finding.sites;
  result["partialFingerprints"]["plumbCheck/v1"] = fingerprint(finding);
  result["properties"] = {{"input", finding.input}, {"arch", finding.arch}, {"offset", finding.offset}};
  for (size_t i = own == 0; i < finding.frames.size(); ++i) {
    Json related = sarif_location(finding.frames[i].file, finding.frames[i].line);
    related["id"] = i;
    related["message"] = sarif_text(i == 0                   ? "the instruction is here"
                                    : finding.frames[i].call ? "called from here"
                                                             : "inlined here");
    result["relatedLocations"].push_back(related);
  }
  return result;
}

}  // namespace

std::string to_json(const Report& report) {
  Json json;
  json["version"] = kReportVersion;
  json["findings"] = Json::array();
  for (const Finding& finding : report.outcome.findings) json["findings"].push_back(finding_json(finding));
  json["demands"] = Json::array();
  for (const Finding& demand : report.outcome.demands) json["demands"].push_back(finding_json(demand));
  json["coverage"] = coverage_json(report);
  json["allowed"] = report.allowed;
  json["in_baseline"] = report.in_baseline;
  json["bad_inputs"] = report.outcome.bad_inputs;
  json["incomplete"] = report.outcome.incomplete;
  json["warnings"] = report.outcome.warnings;
  return dump(json);
}

std::string to_sarif(const Report& report) {
  Json log;
  log["$schema"] = "https://json.schemastore.org/sarif-2.1.0.json";
  log["version"] = "2.1.0";
  Json& run = log["runs"][0];
  Json& driver = run["tool"]["driver"];
  driver["name"] = "plumb-check";
  driver["version"] = PLUMB_CHECK_VERSION;
  for (const Rule* rule : all_rules()) {
    Json described;
    described["id"] = rule->id;
    described["shortDescription"] = sarif_text(rule->summary);
    described["fullDescription"] = sarif_text(rule->explanation);
    described["help"] = sarif_text(rule->explanation);
    described["defaultConfiguration"]["level"] = sarif_level(rule->severity);
    driver["rules"].push_back(described);
  }
  run["results"] = Json::array();
  for (const Finding& finding : report.outcome.findings) run["results"].push_back(sarif_result(finding));
  Json& invocation = run["invocations"][0];
  invocation["executionSuccessful"] = report.outcome.bad_inputs.empty() && report.outcome.incomplete.empty();
  invocation["exitCode"] = report.exit_code();
  const auto notify = [&](const char* level, const std::vector<std::string>& messages) {
    for (const std::string& message : messages)
      invocation["toolExecutionNotifications"].push_back({{"level", level}, {"message", sarif_message(message)}});
  };
  notify("error", report.outcome.bad_inputs);
  notify("error", report.outcome.incomplete);
  notify("warning", report.outcome.warnings);
  run["properties"]["coverage"] = coverage_json(report);
  return dump(log);
}

std::string as_stored(const std::string& text) { return Json::parse(dump(text)).get<std::string>(); }

std::string to_json(const Baseline& baseline) {
  Json json;
  json["version"] = baseline.version;
  json["findings"] = baseline.findings;
  json["sites"] = Json::object();
  for (const auto& [key, sites] : baseline.sites)
    json["sites"][key] = {{"errors", sites.errors}, {"warnings", sites.warnings}};
  return dump(json);
}

Baseline parse_baseline(std::string_view json) {
  try {
    const Json root = Json::parse(json);
    const Json& version = root.at("version");
    if (version.is_structured()) throw BadInput("it is not a baseline: its version is no number");
    if (version != 1 && version != Baseline::kNewestVersion)
      throw BadInput("its version is " + version.dump() + ", and this plumb-check reads versions 1 and 2");
    Baseline baseline{.version = version.get<int>()};
    if (baseline.version > 1) {
      root.at("findings").get_to(baseline.findings);
      if (!root.contains("sites")) return baseline;
      for (const auto& [key, sites] : root.at("sites").items())
        baseline.sites[key] = {sites.at("errors").get<uint64_t>(), sites.at("warnings").get<uint64_t>()};
      return baseline;
    }
    for (const auto& [key, lines] : root.at("findings").get<std::map<std::string, std::set<uint32_t>>>()) {
      for (const uint32_t line : lines) baseline.findings[key][""].emplace(1, line);
    }
    return baseline;
  } catch (const Json::exception& error) {
    throw BadInput(std::string("it is not a baseline: ") + error.what());
  }
}

}  // namespace plumb::check
