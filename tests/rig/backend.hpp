// What the rig needs from the machine. tests/host implements it for the CPU, and tests/gpu for a GPU.
// Failures throw std::runtime_error.
#pragma once

#include <cstddef>
#include <cstdint>

#include "rig/jobs.hpp"

namespace plumb::rig::backend {

using Stream = void*;

bool available();

/// After a crash or a hang, nothing more can run in this process.
bool lost();

int device();
Stream main_stream();

/// How many multiply-adds one of hundreds of random problems may have.
double affordable_work();

inline constexpr std::size_t kPageBytes = std::size_t{2} << 20;

/// Whole pages, with an unmapped one on each side.
std::uintptr_t map_pages(std::size_t bytes);
void unmap_pages(std::uintptr_t begin, std::size_t bytes) noexcept;

void set_bytes(std::uintptr_t begin, int value, std::size_t bytes, Stream stream);
void run(const Job& job, Stream stream);

/// LATE: a few blocks release the stream's next kernel at once, sleep, and only then do the job.
void run_late(const Job& job, int sleep_microseconds, Stream stream);

void wait(Stream stream);

/// `from` has been read when this returns.
void upload(std::uintptr_t to, const void* from, std::size_t bytes, Stream stream);

/// Waits for the stream first.
void download(void* to, std::uintptr_t from, std::size_t bytes, Stream stream);

}  // namespace plumb::rig::backend
