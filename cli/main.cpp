#include <CLI/CLI.hpp>
#include <iostream>

#include "gemm/command.hpp"
#include "layout/command.hpp"
#include "plumb/plumb.h"
#include "selftest/command.hpp"

int main(int argc, char** argv) {
  constexpr int kBadInput = 2;
  CLI::App app("Matrix multiplication for any pointer, stride and shape", "plumb");
  app.set_version_flag("--version", std::string("plumb ") + plumb_version());
  app.require_subcommand(1);
  plumb::cli::add_gemm_command(app);
  plumb::cli::add_layout_command(app);
  plumb::cli::add_selftest_command(app);
  try {
    app.parse(argc, argv);
    return 0;
  } catch (const CLI::RuntimeError& outcome) {
    return outcome.get_exit_code();
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadInput;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return kBadInput;
  }
}
