#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/limits.hpp"

namespace plumb::check {

struct ProcessResult {
  bool succeeded = false;
  std::string errors;  // the start of its standard error
};

// Runs one of NVIDIA's tools from PATH, with no shell, and streams its output to `sink`.
// Throws BadInput, saying how to get the tool, if it is not there. The tool is stopped if anything throws.
ProcessResult run_tool(const std::vector<std::string>& arguments, const std::filesystem::path& folder,
                       const Deadline& deadline, const std::function<void(std::string_view)>& sink);

}  // namespace plumb::check
