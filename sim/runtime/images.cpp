#include "runtime/images.hpp"

#include <cstring>

// The linker defines these if there is such a section.
extern "C" [[gnu::weak, gnu::visibility("hidden")]] const char __start_plumb_ptx[], __stop_plumb_ptx[];

namespace plumb::sim {
namespace {

template <class T>
T read_at(const void* base, std::size_t offset) {
  T value;
  std::memcpy(static_cast<void*>(&value), static_cast<const char*>(base) + offset, sizeof value);
  return value;
}

}  // namespace

std::vector<std::string_view> ptx_in_fat_binary(const void* wrapper) {
  constexpr std::uint16_t kPtx = 1;
  const auto* header = read_at<const char*>(wrapper, 8);
  const char* entry = header + read_at<std::uint16_t>(header, 6);
  const char* const end = entry + read_at<std::uint64_t>(header, 8);
  std::vector<std::string_view> texts;
  while (entry < end) {
    const char* payload = entry + read_at<std::uint32_t>(entry, 4);
    const auto bytes = read_at<std::uint64_t>(entry, 8);
    const bool is_compressed = read_at<std::uint32_t>(entry, 16) != 0;
    if (read_at<std::uint16_t>(entry, 0) == kPtx && !is_compressed)
      texts.emplace_back(payload, strnlen(payload, bytes));
    entry = payload + bytes;
  }
  return texts;
}

std::vector<std::string_view> kept_ptx() {
  std::vector<std::string_view> texts;
  for (const char* text = __start_plumb_ptx; text < __stop_plumb_ptx; text = texts.back().end() + 1)
    texts.emplace_back(text);
  return texts;
}

Module* Modules::choose(const std::vector<std::string_view>& texts, std::string_view kernel, int capability) {
  const auto rank = [](Target target) { return std::pair(target.capability, target.suffix != 0); };
  Module* best = nullptr;
  for (const std::string_view text : texts) {
    if (!target_of(text).runs_on(capability)) continue;
    Module& module = indexed_.try_emplace(text.data(), text).first->second;
    if (module.kernels.contains(kernel) && (best == nullptr || rank(module.target) > rank(best->target)))
      best = &module;
  }
  return best;
}

}  // namespace plumb::sim
