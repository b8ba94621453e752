#pragma once

#include <CLI/CLI.hpp>
#include <iostream>
#include <memory>

#include "layout/calculator.hpp"

namespace plumb::cli {

inline void add_layout_command(CLI::App& app) {
  const auto request = std::make_shared<LayoutRequest>();
  CLI::App* command = app.add_subcommand("layout", "Evaluate and draw an expression of the layout algebra");
  command->add_option("EXPR", request->expression, "For example 'zipped_divide((8,8):(8,1), [4:1, 2:1])'")->required();
  CLI::Option* offsets =
      command->add_flag("--offsets", request->offsets_only, "Print only the offsets of indices 0..size-1, on one line");
  command->add_option("--svg", request->svg_path, "Draw it, with thread/value colours and bank conflicts")
      ->type_name("FILE");
  command->add_flag("--banks", request->banks, "Count its shared-memory bank conflicts")->excludes(offsets);
  command
      ->add_option("--tv", request->thread_value, "Maps (thread, value) to its indices. Default: a thread for each row")
      ->type_name("EXPR");
  command->add_option("--bits", request->element_bits, "The size of an element")
      ->check(CLI::IsMember({4, 8, 16, 32, 64, 128}))
      ->capture_default_str();
  command->add_option("--vector", request->max_vector, "The most values in one access. Default: all that 16 bytes hold")
      ->check(CLI::Range(1, 32));
  command->footer(calculator_reference());
  command->callback([request] {
    if (const int status = run_calculator(*request, std::cout, std::cerr); status != 0) throw CLI::RuntimeError(status);
  });
}

}  // namespace plumb::cli
