// The simulator's controls, for ctypes.
#include <string>

#include "plumb/sim.hpp"

namespace {

std::string text;

}  // namespace

extern "C" {

void use_schedule(int seed) {
  plumb::sim::settings() = {.seed = std::uint64_t{1} * seed, .quiet = true, .allow_common_liberties = true};
}

const char* take_reports() {
  text.clear();
  for (const plumb::sim::Report& report : plumb::sim::take_reports()) text += report.text + '\n';
  return text.c_str();
}

const char* forms_run() {
  text.clear();
  for (const std::string& form : plumb::sim::forms_run()) text += form + '\n';
  return text.c_str();
}

}  // extern "C"
