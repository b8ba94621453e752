#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "plumb/plumb.h"

namespace plumb::cli {

struct Measurement {
  std::string device;
  plumb_plan_info plan;
  std::optional<double> seconds;  // For one product, if it was timed.
};

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace plumb::cli
