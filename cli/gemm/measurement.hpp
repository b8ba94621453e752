#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "plumb/plumb.h"

namespace plumb::cli {

struct Measurement {
  std::string device;
  plumb_plan_info plan;
  double seconds;  // For one product.
};

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace plumb::cli
