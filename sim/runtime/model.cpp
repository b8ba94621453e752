#include "runtime/model.hpp"

#include <charconv>
#include <cstdio>
#include <cstdlib>

#include "base/text.hpp"

namespace plumb::sim {
namespace {

constexpr Model kModels[] = {{80, 166912},  {86, 101376},  {89, 101376},  {90, 232448}, {100, 232448},
                             {103, 232448}, {110, 232448}, {120, 101376}, {121, 101376}};

std::string_view variable(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != 0 ? value : otherwise;
}

[[noreturn]] void refuse(const char* name, const std::string& allowed) {
  std::fprintf(stderr, "error: %s is '%s'; it must be %s\n", name, std::getenv(name), allowed.c_str());
  std::_Exit(2);
}

std::uint64_t number(const char* name, const char* otherwise, std::int64_t least, std::int64_t most) {
  const std::string_view text = variable(name, otherwise);
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || end != text.end() || value < least || value > most) {
    refuse(name, concat("a whole number from ", least, " to ", most));
  }
  return value;
}

}  // namespace

Model model_from_environment() {
  std::string_view wanted = variable("PLUMB_SIM_GPU", "sm_90");
  if (wanted.ends_with('a') || wanted.ends_with('f')) wanted.remove_suffix(1);
  std::string names;
  for (Model model : kModels) {
    const std::string name = concat("sm_", model.capability);
    names += concat(" ", name);
    if (name != wanted) continue;
    model.multiprocessors = static_cast<int>(number("PLUMB_SIM_SMS", "4", 2, 1024));
    model.seed = number("PLUMB_SIM_SEED", "0", 0, INT64_MAX);
    return model;
  }
  refuse("PLUMB_SIM_GPU", "one of" + names);
}

}  // namespace plumb::sim
