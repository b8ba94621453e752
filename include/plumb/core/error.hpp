#pragma once

#include <stdexcept>
#include <string>

#include "plumb/plumb.h"

namespace plumb {

/// What host code throws. The message names the argument, its value and the rule that it breaks.
class PLUMB_API Error : public std::runtime_error {
 public:
  Error(plumb_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] plumb_status status() const noexcept { return status_; }

 private:
  plumb_status status_;
};

}  // namespace plumb
