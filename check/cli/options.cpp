#include "cli/options.hpp"

#include <CLI/CLI.hpp>

namespace plumb::check {

std::optional<int> parse_options(int argc, char** argv, Options& options) {
  CLI::App app("Finds misaligned accesses, races and other faults in compiled CUDA kernels, without a GPU.",
               "plumb-check");
  app.footer(
      "A PATTERN matches any part of a kernel's name, mangled or not; it may hold * and ?, and ^ and $ tie it to the "
      "ends.\n"
      "Exit code: 0 clean or warnings only, 1 errors, 2 bad usage or input, 3 incomplete.");
  app.set_version_flag("--version", "plumb-check " PLUMB_CHECK_VERSION);
  const auto repeatable = [&](const char* name, std::vector<std::string>& values, const char* type, const char* help) {
    return app.add_option(name, values, help)->type_name(type)->allow_extra_args(false);
  };
  const auto text = [&](const char* name, std::string& value, const char* type, const char* help) {
    return app.add_option(name, value, help)->type_name(type);
  };
  app.add_option("PATH", options.paths,
                 "PTX, cubins, fatbins, objects, archives, libraries, executables, wheels or folders")
      ->type_name("");
  repeatable("--arch", options.archs, "ARCH",
             "Check only these architectures, such as sm_80,sm_90; sm_90 includes sm_90a")
      ->delimiter(',');
  repeatable("--kernel", options.kernels, "PATTERN", "Check only these kernels");
  repeatable("--assume", options.facts, "FACT",
             "State arg2=129, arg2<=4096, arg0%16=0, arg0[8]%64=32 for the field at byte 8, block.x=128 or grid.x=64");
  repeatable("--pdl", options.pdl, "PATTERN", "These kernels are launched with PDL, so they must wait");
  app.add_option("--swizzle", options.swizzle,
                 "Tensor copies use this swizzle, so their tiles need 8 times the alignment")
      ->type_name("BYTES")
      ->check(CLI::IsMember({32, 64, 128}));
  app.add_option("--element-size", options.element_bytes,
                 "Tensor copies move elements of this size, which settles where a box may start")
      ->type_name("BYTES")
      ->check(CLI::IsMember({1, 2, 4, 8}));
  app.add_flag("--all", options.all, "Print every finding in full, however long the report gets");
  app.add_flag("--contracts", options.contracts, "Print what the kernels need of their arguments");
  app.add_flag("--undecided", options.undecided, "Print the sites that could not be decided");
  text("--format", options.format, "FORMAT", "How to report")->check(CLI::IsMember({"text", "json", "sarif"}));
  text("--config", options.config, "FILE", "A TOML file of facts and allowances");
  CLI::Option* baseline = text("--baseline", options.baseline, "FILE", "Report only findings that this baseline lacks");
  text("--write-baseline", options.new_baseline, "FILE", "Record the findings as a baseline")->excludes(baseline);
  text("--explain", options.explain, "RULE", "Say what a rule means and how to meet it");
  app.add_option("-j,--jobs", options.jobs, "Files to work on at once; by default one for each core")
      ->type_name("N")
      ->check(CLI::Range(1, 1024));
  app.add_option("--time-limit", options.time_limit, "Stop after this long, with exit code 3")->type_name("SECONDS");
  try {
    app.parse(argc, argv);
    const bool sensible = options.time_limit > 0 && options.time_limit < 1e9;
    if (app.count("--time-limit") && !sensible) {
      throw CLI::ValidationError("--time-limit", "give a positive number of seconds");
    }
    if (options.paths.empty() && options.explain.empty()) throw CLI::RequiredError("PATH");
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return std::nullopt;
}

}  // namespace plumb::check
