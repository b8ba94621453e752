#include "cli/progress.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <condition_variable>
#include <cstdio>

namespace plumb::check {

Progress::Progress() : thread_([this](const std::stop_token& stop) { show(stop); }) {}

void Progress::show(const std::stop_token& stop) const {
  constexpr int kFirstLine = 5, kBetweenLines = 30;  // seconds
  const bool terminal = isatty(STDERR_FILENO);
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never;
  int seconds = 0;
  while (!never.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); })) {
    if (++seconds % kBetweenLines != kFirstLine && !terminal) continue;
    const std::string state =
        total ? fmt::format("{} of {} files checked", done.load(), total.load()) : "finding the code";
    std::fputs(
        fmt::format("{}plumb-check: {} s: {}{}", terminal ? "\r" : "", seconds, state, terminal ? "\x1b[K" : "\n")
            .c_str(),
        stderr);
  }
  if (terminal && seconds > 0) std::fputs("\r\x1b[K", stderr);
}

}  // namespace plumb::check
