// What a fatbin holds that cuobjdump does not extract.
#pragma once

#include <filesystem>
#include <set>
#include <string_view>

namespace plumb::check {

inline constexpr std::string_view kFatbinMagic = "\x50\xED\x55\xBA";

// The architectures for which some fatbin in the file, which may be an ELF one, has code but neither PTX nor a cubin.
std::set<int> unread_archs(const std::filesystem::path& path);

}  // namespace plumb::check
