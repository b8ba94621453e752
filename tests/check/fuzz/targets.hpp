// What the fuzzers run: a reader, and then every rule on whatever it made of the bytes.
#pragma once

#include "read/ptx.hpp"
#include "read/sass.hpp"
#include "rules/rules.hpp"

namespace plumb::check::test {

template <class Read>
void read_and_check(Read read) {
  const Settings settings{.pdl = {"k"},
                          .facts = {{"", parse_fact("arg0%8=0")}, {"", parse_fact("arg1=129")}},
                          .contracts = true,
                          .undecided = true};
  try {
    check_module(read(), "input", settings);
  } catch (const BadInput&) {    // NOLINT(bugprone-empty-catch): a refusal is a right answer.
  } catch (const Incomplete&) {  // NOLINT(bugprone-empty-catch)
  }
}

// The tables of a cubin with a kernel k(pointer, int, struct).
inline Cubin sample_cubin() {
  return {.arch = 90,
          .kernels = {{"k", {.parameter_base = 0x210, .parameters = {{0x210, 8}, {0x218, 4}, {0x220, 128}}}}},
          .variables = {{"table", {.name = "table", .space = Space::kGlobal, .alignment = 8}}},
          .address_table = {{0, "table"}}};
}

inline void fuzz_ptx(std::string_view bytes) {
  read_and_check([&] { return read_ptx(bytes); });
}

// The bytes are taken as a cubin if they start like one, and as its disassembly otherwise.
inline void fuzz_sass(std::string_view bytes) {
  read_and_check([&] {
    const Cubin cubin = looks_like_cubin(bytes) ? read_cubin(bytes) : sample_cubin();
    SassReader reader(cubin);
    reader.feed(bytes);
    return reader.finish();
  });
}

}  // namespace plumb::check::test
