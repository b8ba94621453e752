#pragma once

#include <CLI/CLI.hpp>
#include <iostream>
#include <memory>

#include "selftest/selftest.hpp"

namespace plumb::cli {

inline void add_selftest_command(CLI::App& app) {
  const auto request = std::make_shared<SelftestRequest>();
  CLI::App& command = *app.add_subcommand("selftest", "Check every family of kernels on this machine");
  command.add_option("--device", request->device, "cpu, a GPU's number, or auto: GPU 0 if there is one")
      ->capture_default_str();
  command.add_flag("--json", request->json, "Print one JSON report");
  command.add_option("--time-limit", request->time_limit, "Seconds for the child process that tries the SM100 kernels")
      ->check(CLI::Range(0.001, 86400.0))
      ->capture_default_str();
  command.add_flag("--as-child", request->as_child)->group("");
  command.footer("Exits with 0 if every check passes, 1 if one fails, and 2 if there is no such device.");
  command.callback([request] {
    if (!run_selftest(*request, std::cout)) throw CLI::RuntimeError(1);
  });
}

}  // namespace plumb::cli
