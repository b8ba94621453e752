#include "isa/print.hpp"

#include <cstdio>
#include <cstring>
#include <string>

#include "base/fault.hpp"
#include "machine/accessor.hpp"

namespace plumb::sim {
namespace {

class ArgumentReader {
 public:
  ArgumentReader(Warp& warp, int lane, std::uint64_t first) : accessor_(warp, lane_bit(lane), kRead), next_(first) {}

  template <class T>
  T take() {
    next_ += -next_ % sizeof(T);
    T value;
    std::memcpy(&value, accessor_.touch(Space::generic, next_, sizeof value), sizeof value);
    next_ += sizeof value;
    return value;
  }

  /// Literals are in global memory, but no other kernel writes them.
  std::string string_at(std::uint64_t address) {
    const Space space = space_of(address) == Space::global ? Space::constant : Space::generic;
    std::string text;
    while (const auto letter = static_cast<char>(*accessor_.touch(space, address++, 1))) text += letter;
    return text;
  }

 private:
  Accessor accessor_;
  std::uint64_t next_;
};

}  // namespace

void print(Warp& warp, int lane, std::uint64_t format, std::uint64_t arguments) {
  if (warp.cluster.replays) return;
  ArgumentReader reader(warp, lane, arguments);
  const std::string text = reader.string_at(format);
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool is_escape = text[at] == '%';
    at += int{is_escape};
    if (!is_escape || text[at] == '%') {
      std::putchar(text[at]);
      continue;
    }
    const std::size_t end = std::min(text.find_first_not_of("0123456789.-+ #hlz", at), text.size());
    const std::string field = text.substr(at - 1, end - at + 2);
    const auto is_one_of = [&](std::string_view letters) { return letters.find(text[end]) != std::string_view::npos; };
    if (is_one_of("aAeEfFgG")) {
      std::printf(field.c_str(), reader.take<double>());
    } else if (is_one_of("s")) {
      std::printf(field.c_str(), reader.string_at(reader.take<std::uint64_t>()).c_str());
    } else if (!is_one_of("cdiouxXp")) {
      fail(Fault::not_simulated, "the format ", field);
    } else if (field.find_first_of("lzp") != std::string::npos) {
      std::printf(field.c_str(), reader.take<std::uint64_t>());
    } else {
      std::printf(field.c_str(), reader.take<std::uint32_t>());
    }
    at = end;
  }
}

}  // namespace plumb::sim
