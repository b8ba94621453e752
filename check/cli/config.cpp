#include "cli/config.hpp"

#include <toml++/toml.h>

#include <charconv>

#include "read/words.hpp"
#include "rules/catalogue.hpp"

namespace plumb::check {
namespace {

constexpr int64_t kConfigVersion = 1;

std::string line_of(const toml::node& node) { return "line " + std::to_string(node.source().begin.line); }

[[noreturn]] void refuse(const toml::node& node, const std::string& why) { throw BadInput(line_of(node) + ": " + why); }

// toml++ recurses once for each dot in a key, and no key here has one.
void require_shallow_keys(std::string_view text) {
  for (int dots = 0; !text.empty();) {
    const char c = text[0];
    if (c == '.' && ++dots > kMaxBraceDepth)
      throw BadInput("its keys have more dots than the limit of " + std::to_string(kMaxBraceDepth));
    if (c == '#') {
      take_until(text, '\n');
    } else if (c == '"' || c == '\'') {
      const std::string quotes(text.starts_with(std::string(3, c)) ? 3 : 1, c);
      size_t end = quotes.size();
      while (end < text.size() && !text.substr(end).starts_with(quotes)) end += c == '"' && text[end] == '\\' ? 2 : 1;
      text.remove_prefix(std::min(text.find_first_not_of(c, end), text.size()));
    } else {
      text.remove_prefix(1);
    }
  }
}

void require_only(const toml::table& table, std::string_view keys) {
  for (const auto& [key, value] : table) {
    if (!is_one_of(key.str(), keys))
      refuse(value, "'" + std::string(key.str()) + "' is not one of: " + std::string(keys));
  }
}

// One string or an array of them.
std::vector<std::string> strings(const toml::table& table, const std::string& key) {
  std::vector<std::string> found;
  const auto add = [&](const toml::node& node) {
    if (!node.is_string() || trim(node.as_string()->get()).empty())
      refuse(node, "'" + key + "' takes text that is not empty");
    found.push_back(node.as_string()->get());
  };
  const toml::node* node = table.get(key);
  if (node && !node->is_array()) add(*node);
  if (node && node->is_array()) {
    for (const toml::node& element : *node->as_array()) add(element);
  }
  return found;
}

std::string string(const toml::table& table, const std::string& key, bool required = false) {
  const std::vector<std::string> found = strings(table, key);
  if (found.size() > 1 || (required && found.empty())) refuse(table, "the entry needs one '" + key + "'");
  return found.empty() ? "" : found[0];
}

std::vector<const toml::table*> entries(const toml::table& root, const std::string& key, std::string_view keys) {
  std::vector<const toml::table*> found;
  const toml::node* node = root.get(key);
  if (!node) return found;
  if (!node->is_array_of_tables()) refuse(*node, "write each entry under [[" + key + "]]");
  for (const toml::node& entry : *node->as_array()) {
    found.push_back(entry.as_table());
    require_only(*found.back(), keys);
    string(*found.back(), "reason", true);
  }
  return found;
}

// Adds the entry's line to what `parse` throws.
template <class Parse>
auto parse_in(const toml::table& entry, Parse parse, const std::string& text) {
  try {
    return parse(text);
  } catch (const BadInput& error) {
    refuse(entry, error.what());
  }
}

Allowance read_allowance(const toml::table& entry) {
  Allowance allowance{parse_in(entry, rule_named, string(entry, "rule", true)), string(entry, "kernel")};
  if (const std::string text = string(entry, "argument"); !text.empty())
    allowance.argument = parse_in(entry, parse_argument_name, text);
  if (const std::string text = string(entry, "line"); !text.empty()) {
    const size_t colon = text.rfind(':');
    const char* end = text.data() + text.size();
    if (colon == std::string::npos || colon == 0 ||
        std::from_chars(text.data() + colon + 1, end, allowance.line).ptr != end || allowance.line == 0) {
      refuse(entry, "'" + text + "' is no line: write gemm.cu:120");
    }
    allowance.file = text.substr(0, colon);
  }
  if (allowance.kernel.empty() && !allowance.argument && allowance.file.empty())
    refuse(entry, "an allowance needs a kernel, an argument or a line");
  return allowance;
}

}  // namespace

std::vector<Allowance> read_config(std::string_view text, const std::string& name, Settings& settings) {
  require_shallow_keys(text);
  toml::table root;
  try {
    root = toml::parse(text);
  } catch (const toml::parse_error& error) {
    throw BadInput("line " + std::to_string(error.source().begin.line) + ": " + std::string(error.description()));
  }
  if (const toml::node* version = root.get("version"); version && version->value_exact<int64_t>() != kConfigVersion) {
    refuse(*version, "this plumb-check reads version = 1");
  }
  require_only(root, "version pdl fact allow");
  for (std::string& pattern : strings(root, "pdl")) settings.pdl.push_back(std::move(pattern));
  for (const toml::table* entry : entries(root, "fact", "kernel assume reason")) {
    const std::vector<std::string> facts = strings(*entry, "assume");
    if (facts.empty()) refuse(*entry, "the entry needs 'assume'");
    for (const std::string& fact : facts)
      settings.facts.push_back(
          {string(*entry, "kernel"), parse_in(*entry, parse_fact, fact), name + ": " + line_of(*entry)});
  }
  std::vector<Allowance> allowances;
  for (const toml::table* entry : entries(root, "allow", "rule kernel argument line reason")) {
    allowances.push_back(read_allowance(*entry));
    allowances.back().where = name + ": " + line_of(*entry);
  }
  return allowances;
}

}  // namespace plumb::check
