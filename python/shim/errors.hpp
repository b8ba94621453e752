// Failures, as the Python exceptions that they become.
#pragma once

#include <tvm/ffi/error.h>

#include <sstream>
#include <string>
#include <string_view>

#include "plumb/plumb.h"

namespace plumb::detail::python {

namespace ffi = tvm::ffi;

inline constexpr const char* kTypeError = "TypeError";
inline constexpr const char* kValueError = "ValueError";

/// TVM_FFI_THROW would also read the debug information of every loaded library, for a backtrace that says nothing.
[[noreturn, gnu::cold]] void fail(const char* exception, const auto&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw ffi::Error(exception, message.str(), "");
}

/// What Python calls an argument of the C interface. Other words stay as they are.
inline std::string python_name(std::string word) {
  constexpr std::string_view kScaling = "_scaling";
  if (word == "d" || word == "y") return "out";
  if (word == "groups.data") return "offs or counts";
  if (word == "scaling.global_scale") return "global_scale";
  if (word == "groups.a_offsets") return "a.offs";
  if (word == "groups.b_offsets") return "b.offs";
  if (word == "groups.status") return "status";
  if (const auto at = word.find(kScaling); at != std::string::npos) word.erase(at, kScaling.size());
  return word;
}

inline std::string with_python_names(const char* message) {
  std::istringstream words(message);
  std::string renamed;
  for (std::string word; words >> word;) {
    renamed.append(renamed.empty() ? "" : " ").append(python_name(word));
  }
  return renamed;
}

inline void check(plumb_status status) {
  if (status == PLUMB_OK) return;
  fail(status == PLUMB_INVALID_ARGUMENT ? kValueError : "RuntimeError", with_python_names(plumb_last_error()));
}

}  // namespace plumb::detail::python
