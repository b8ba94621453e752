// Turns exceptions into the statuses and messages of the C interface.
#pragma once

#include <array>
#include <cstddef>
#include <cstdio>
#include <new>
#include <span>

#include "plumb/core/error.hpp"

namespace plumb::detail {

// A fixed buffer, so that reporting a failure cannot itself fail.
inline thread_local std::array<char, 1024> last_error{};

inline void copy_text(std::span<char> to, const char* text) { std::snprintf(to.data(), to.size(), "%s", text); }

template <typename Call>
plumb_status guarded(Call call) noexcept {
  try {
    call();
    return PLUMB_OK;
  } catch (const Error& error) {
    copy_text(last_error, error.what());
    return error.status();
  } catch (const std::bad_alloc&) {
    copy_text(last_error, "the host ran out of memory");
    return PLUMB_INTERNAL_ERROR;
  } catch (const std::exception& error) {
    copy_text(last_error, error.what());
    return PLUMB_INTERNAL_ERROR;
  }
}

}  // namespace plumb::detail
