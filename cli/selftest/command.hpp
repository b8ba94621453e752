#pragma once

#include <CLI/CLI.hpp>
#include <iostream>
#include <memory>

#include "selftest/selftest.hpp"

namespace plumb::cli {

inline void add_selftest_command(CLI::App& app) {
  const auto device = std::make_shared<std::string>("auto");
  CLI::App& command = *app.add_subcommand("selftest", "Check every family of kernels on this machine");
  command.add_option("--device", *device, "cpu, a GPU's number, or auto: GPU 0 if there is one")->capture_default_str();
  command.footer("Exits with 0 if every check passes, 1 if one fails, and 2 if there is no such device.");
  command.callback([device] {
    if (!run_selftest(*device, std::cout)) throw CLI::RuntimeError(1);
  });
}

}  // namespace plumb::cli
