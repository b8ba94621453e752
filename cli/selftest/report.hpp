// Results, for people and as JSON.
#pragma once

#include <optional>
#include <string>

#include "selftest/sm100_trial.hpp"

namespace plumb::cli {

std::string text_line(const Result& result);
std::string text_totals(const Results& results);

/// How the child process passes on a result.
std::string json_line(const Result& result);
std::optional<Result> from_json_line(const std::string& line);

std::string json_report(int device, const Results& results, const std::optional<Sm100Trial>& trial);

}  // namespace plumb::cli
