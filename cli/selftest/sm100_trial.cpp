#include "selftest/sm100_trial.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cmath>
#include <csignal>
#include <system_error>

#include "selftest/report.hpp"

namespace plumb::cli {
namespace {

/// This program again. Returns its id, and the pipe that has its output.
std::pair<pid_t, int> start_child(int device) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "making a pipe");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  std::string words[] = {"plumb", "selftest", "--as-child", "--device=" + std::to_string(device)};
  char* const arguments[] = {words[0].data(), words[1].data(), words[2].data(), words[3].data(), nullptr};
  pid_t child = 0;
  const int error = posix_spawn(&child, "/proc/self/exe", &actions, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) throw std::system_error(error, std::generic_category(), "starting a child process");
  return {child, ends[0]};
}

/// Gives `take` each line. False if the pipe is still open after `seconds`.
bool read_lines(int pipe, double seconds, const std::function<void(const std::string&)>& take) {
  const auto start = std::chrono::steady_clock::now();
  for (std::string text;;) {
    const double left = seconds - std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (left <= 0) return false;
    pollfd watched{.fd = pipe, .events = POLLIN};
    if (poll(&watched, 1, static_cast<int>(std::ceil(1e3 * left))) <= 0) continue;
    std::array<char, 4096> bytes{};
    const ssize_t count = read(pipe, bytes.data(), bytes.size());
    if (count <= 0) return true;
    text.append(bytes.data(), count);
    for (std::size_t end = 0; (end = text.find('\n')) != std::string::npos; text.erase(0, end + 1))
      take(text.substr(0, end));
  }
}

}  // namespace

Results try_sm100_kernels(const std::vector<Check>& checks, int device, double seconds,
                          const std::function<void(const Result&)>& tell) {
  Results results;
  const auto [child, pipe] = start_child(device);
  const bool in_time = read_lines(pipe, seconds, [&](const std::string& line) {
    if (const auto result = from_json_line(line)) tell(results.emplace_back(*result));
  });
  close(pipe);
  if (!in_time) kill(child, SIGKILL);
  int status = 0;
  waitpid(child, &status, 0);
  if (status == 0 && results.size() == checks.size()) return results;

  const std::string how = WIFSIGNALED(status) ? fmt::format("was ended by signal {}", WTERMSIG(status))
                                              : fmt::format("exited with {}", WEXITSTATUS(status));
  const Finding ending{.fault =
                           "the child process " + (in_time ? how : fmt::format("was stopped after {} s", seconds))};
  tell(results.emplace_back(Result{ending, results.size() < checks.size() ? checks[results.size()].name : "its exit"}));
  return results;
}

Sm100Trial judge(const Results& tried, const Results& portable) {
  const auto leave_off = [&](const std::string& why, std::optional<double> speedup = {}) -> Sm100Trial {
    return {tried, speedup, false, fmt::format("The tcgen05 kernels {}. Leave {} unset.", why, kSm100Switch)};
  };
  if (!none_failed(tried)) return leave_off("failed; please report the output of `plumb selftest --json`");
  double log_sum = 0;
  int timed = 0;
  for (std::size_t i = 0; i < tried.size(); ++i) {
    if (tried[i].microseconds <= 0 || portable.at(i).microseconds <= 0) continue;
    log_sum += std::log(portable[i].microseconds / tried[i].microseconds);
    ++timed;
  }
  if (timed == 0) return leave_off("were right, but could not be timed here");
  const double speedup = std::exp(log_sum / timed);
  const std::string outcome = fmt::format("were right, and {:.2f} times as fast as the portable ones", speedup);
  if (speedup <= 1) return leave_off(outcome, speedup);
  return {tried, speedup, true, fmt::format("The tcgen05 kernels {}. Set {}=1.", outcome, kSm100Switch)};
}

}  // namespace plumb::cli
