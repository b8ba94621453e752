#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <memory>
#include <span>
#include <vector>

#include "gemm/gemm.hpp"

namespace plumb::cli {

/// An option that takes one of `names`, and stores its index. An empty name is no choice.
template <typename Value>
void add_choice(CLI::App& command, const std::string& flag, Value& value, std::span<const char* const> names,
                const std::string& help) {
  const std::vector<std::string> all(names.begin(), names.end());
  std::vector<std::string> choices = all;
  std::erase(choices, "");
  const auto store = [&value, all](const std::string& name) {
    value = static_cast<Value>(std::ranges::find(all, name) - all.begin());
  };
  command.add_option_function<std::string>(flag, store, help)->check(CLI::IsMember(choices))->default_str(all[value]);
}

inline CLI::Validator count_validator() { return CLI::Range(std::int64_t{0}, std::int64_t{1} << 48).description(""); }

inline void add_storage_options(CLI::App& command, const std::string& name, StorageRequest& storage) {
  add_choice(command, "--" + name + "-layout", storage.col_major, std::array{"row", "col"}, "Row- or column-major");
  command.add_option("--ld" + name, storage.leading_dimension, "Elements between rows (or columns). Default: packed")
      ->check(count_validator());
  command.add_option("--" + name + "-offset", storage.offset, "Elements between an aligned address and the first one")
      ->check(count_validator());
}

inline void add_gemm_command(CLI::App& app) {
  const auto request = std::make_shared<GemmRequest>();
  CLI::App& command = *app.add_subcommand("gemm", "Run, verify and time D = act(alpha A B + beta C + bias)");
  command.add_option("--m", request->m, "Rows of A and D")->required()->check(count_validator());
  command.add_option("--n", request->n, "Columns of B and D")->required()->check(count_validator());
  command.add_option("--k", request->k, "Columns of A, rows of B")->required()->check(count_validator());
  command.add_option("--batch", request->batch, "How many products")->check(count_validator())->capture_default_str();
  add_choice(command, "--grouping", request->grouping, kGroupingNames,
             "Offsets that split m (the default), n or k; row counts; or a list of pointers");
  command.add_option("--groups", request->groups, "How many groups, of even sizes")
      ->check(CLI::Range(0, 1 << 20).description(""));
  command.add_option("--sizes", request->sizes, "Each group's size, as in 3,0,130")
      ->delimiter(',')
      ->check(count_validator());
  add_choice(command, "--dtype", request->dtype, kKindNames, "The type or format of A and B");
  add_choice(command, "--a-dtype", request->a_dtype, kKindNames, "That of A, if it differs from B's");
  add_choice(command, "--out-dtype", request->out_dtype, kTypeNames,
             "The type of C and D. Default: the inputs', or bf16");
  add_storage_options(command, "a", request->a);
  add_storage_options(command, "b", request->b);
  add_storage_options(command, "d", request->d);
  command.add_option("--alpha", request->alpha, "Scales the product")->capture_default_str();
  command.add_option("--beta", request->beta, "Scales C, which is laid out as D is")->capture_default_str();
  command.add_flag("--bias", request->bias, "Add a row of N values, one for each group");
  add_choice(command, "--activation", request->activation, kActivationNames, "Applied last");
  command.add_flag("--tf32", request->tf32, "Allow FP32 inputs to be rounded to TF32");
  command.add_flag("--batch-invariant", request->batch_invariant, "Make a row's bits independent of the other rows");
  command.add_flag("--no-pdl", request->no_pdl, "Turn programmatic dependent launch off");
  command.add_option("--sm-limit", request->sm_limit, "Occupy at most this many multiprocessors. Default: all");
  command.add_option("--workspace", request->workspace_bytes, "Bytes of workspace. Default: all that is asked for")
      ->check(count_validator());
  command.add_option("--workspace-offset", request->workspace_offset, "Bytes between an aligned address and it")
      ->check(count_validator());
  command.add_option("--device", request->device, "cpu, a GPU's number, or auto: GPU 0 if there is one")
      ->capture_default_str();
  command.add_option("--seed", request->seed, "Of the random operands")->capture_default_str();
  command.add_flag("--json", request->json, "Print one JSON object");
  command.footer("Exits with 0 if the result is right, 1 if it is wrong, and 2 if the product could not be run.");
  command.callback([request] {
    if (!run_gemm(*request, std::cout)) throw CLI::RuntimeError(1);
  });
}

}  // namespace plumb::cli
