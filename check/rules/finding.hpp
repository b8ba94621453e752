// What the rules hand to the reports. Nothing here refers back to a module.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plumb::check {

enum class Severity : uint8_t { kError, kWarning, kContract, kUndecided };

class KernelCheck;

struct Rule {
  std::string_view id;
  Severity severity;
  std::string_view summary;
  std::string_view explanation;
  void (*check)(KernelCheck&);
};

// On how many of a kernel's paths a finding lies, from most to fewest.
enum class Reach : uint8_t { kEveryPath, kSomePaths, kLoopSkipped };

struct Frame {
  std::string file;
  uint32_t line = 0;
  bool call = false;  // the frame before was called from here, not inlined
};

// An argument, or a field of one.
struct Field {
  uint32_t argument = 0;
  uint32_t offset = 0;

  auto operator<=>(const Field&) const = default;
};

// One clause of a contract.
struct Requirement {
  std::string subject;
  std::optional<Field> field;
  uint32_t modulus = 0;
  uint32_t remainder = 0;
};

struct FaultWitness {
  std::array<uint32_t, 3> thread{}, block{};
  uint64_t address = 0;  // its low 32 bits
};

struct Finding {
  const Rule* rule = nullptr;
  Severity severity{};
  std::string message;
  std::vector<Frame> frames;  // innermost first; empty without line information
  std::string input, kernel, arch;
  bool sass = false;
  bool unchecked = false;  // a warning that some of the kernel could not be checked
  Reach reach = Reach::kEveryPath;
  uint32_t offset = 0;  // the line in PTX, the byte offset in SASS
  std::vector<std::string> notes;
  std::string fix;
  std::vector<Field> origins;  // where the address comes from
  std::vector<Requirement> contract;
  std::optional<FaultWitness> witness;
  uint64_t sites = 1;                      // the instructions that it stands for
  std::vector<std::string> other_kernels;  // that some of them are in
};

struct Coverage {
  uint64_t ptx_modules = 0, cubins = 0;
  uint64_t kernels = 0, pdl_kernels = 0;
  uint64_t proved = 0, contracts = 0, faults = 0, undecided = 0;
  uint64_t unfollowed_calls = 0;

  uint64_t sites() const { return proved + contracts + faults + undecided; }

  void add(const Coverage& other) {
    for (const auto count :
         {&Coverage::ptx_modules, &Coverage::cubins, &Coverage::kernels, &Coverage::pdl_kernels, &Coverage::proved,
          &Coverage::contracts, &Coverage::faults, &Coverage::undecided, &Coverage::unfollowed_calls}) {
      this->*count += other.*count;
    }
  }
};

}  // namespace plumb::check
