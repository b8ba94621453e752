#include "ptx/listing.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "ptx/module.hpp"

namespace plumb::sim {

std::vector<std::string> Listing::lines_of(const Statement& statement) const {
  std::vector<std::string> lines;
  for (std::uint32_t at = statement.location; at != 0; at = locations[at].caller) {
    const auto file = module->files.find(locations[at].file);
    std::string_view path = file != module->files.end() ? file->second : "?";
    // A compiler cache makes paths relative to the build folder.
    if (const std::size_t up = path.rfind("../"); up != std::string_view::npos) path.remove_prefix(up + 3);
    lines.push_back(concat(path, ":", locations[at].line));
  }
  if (lines.empty()) {
    lines.push_back(concat("PTX line ", 1 + std::count(module->text.begin(), statement.opcode.begin(), '\n')));
  }
  return lines;
}

}  // namespace plumb::sim
