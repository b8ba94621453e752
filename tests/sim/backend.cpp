// The rig on the simulated GPU. Its memory is the host's, so the rig's own jobs run on the CPU.
#include "rig/backend.hpp"

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

#include "plumb/sim.hpp"

namespace plumb::rig::backend {
namespace {

void check(cudaError_t status) {
  std::string text;
  for (const sim::Report& report : sim::take_reports()) text += report.text + '\n';
  if (status != cudaSuccess) text += cudaGetErrorString(status);
  if (!text.empty()) throw std::runtime_error(text);
}

void* pointer_to(std::uintptr_t address) { return reinterpret_cast<void*>(address); }

}  // namespace

bool available() {
  sim::settings().quiet = true;  // Reports become failures.
  return true;
}

bool lost() { return false; }
int device() { return 0; }
Stream main_stream() { return nullptr; }
double affordable_work() { return 3e6; }

// The simulator does not see what jobs write, so all of the memory counts as written. POISON stands in for its check.
std::uintptr_t map_pages(std::size_t bytes) {
  void* pages = nullptr;
  check(cudaMalloc(&pages, bytes));
  check(cudaMemset(pages, kPoisonByte, bytes));
  return reinterpret_cast<std::uintptr_t>(pages);
}

void unmap_pages(std::uintptr_t begin, std::size_t /*bytes*/) noexcept { cudaFree(pointer_to(begin)); }

void set_bytes(std::uintptr_t begin, int value, std::size_t bytes, Stream /*stream*/) {
  check(cudaMemset(pointer_to(begin), value, bytes));
}

void run(const Job& job, Stream stream) {
  wait(stream);
  std::visit(
      [](const auto& work) {
        for (std::int64_t i = 0, count = work.count(); i < count; ++i) work(i);
      },
      job);
}

// Any access before the grid wait is reported, so no job needs to be late.
void run_late(const Job& job, int /*sleep_microseconds*/, Stream stream) { run(job, stream); }

void wait(Stream /*stream*/) { check(cudaDeviceSynchronize()); }

void upload(std::uintptr_t to, const void* from, std::size_t bytes, Stream /*stream*/) {
  check(cudaMemcpy(pointer_to(to), from, bytes, cudaMemcpyHostToDevice));
}

void download(void* to, std::uintptr_t from, std::size_t bytes, Stream /*stream*/) {
  check(cudaMemcpy(to, pointer_to(from), bytes, cudaMemcpyDeviceToHost));
}

}  // namespace plumb::rig::backend
