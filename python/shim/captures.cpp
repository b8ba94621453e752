// The functions that plumb/_base/captures.py calls. The shim is built without CUDA, so it declares what it needs of the
// driver, which CuPy has loaded by then.
#include <dlfcn.h>
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/function.h>

#include <bit>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "errors.hpp"

namespace plumb::detail::python {
namespace {

template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  static void* const kDriver = dlopen("libcuda.so.1", RTLD_LAZY);
  void* function = kDriver == nullptr ? nullptr : dlsym(kDriver, name);
  if (function == nullptr) fail("RuntimeError", "the CUDA driver has no ", name);
  const int status = reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
  if (status != 0) fail("RuntimeError", name, " failed with CUDA error ", status);
}

struct Capture {
  std::int64_t id = 0;
  void* graph = nullptr;
};

Capture capture_on(std::int64_t stream) {
  Capture capture;
  int status = 0;
  void* const unwanted = nullptr;
  call_driver("cuStreamGetCaptureInfo_v2", std::bit_cast<void*>(stream), &status, &capture.id, &capture.graph, unwanted,
              unwanted);
  return capture;
}

struct Destroyed {
  std::mutex mutex;
  std::vector<std::int64_t> ids;
};

/// It is never destructed, since a thread of the driver's may report while the process exits.
Destroyed& destroyed() {
  static auto& graphs = *new Destroyed;
  return graphs;
}

/// Runs on a thread of the driver's, which may neither call CUDA nor wait for Python.
void note_destroyed(void* id) {
  const std::scoped_lock lock(destroyed().mutex);
  destroyed().ids.push_back(std::bit_cast<std::int64_t>(id));
}

std::int64_t capture_id(std::int64_t stream) { return capture_on(stream).id; }

/// The graph gets a user object, which its clones and executables share, and their launches while they last.
void watch_capture(std::int64_t stream) {
  constexpr unsigned kOneReference = 1, kNoDestructorSync = 1, kMoveReferences = 1;
  const Capture capture = capture_on(stream);
  void* object = nullptr;
  call_driver("cuUserObjectCreate", &object, std::bit_cast<void*>(capture.id), &note_destroyed, kOneReference,
              kNoDestructorSync);
  call_driver("cuGraphRetainUserObject", capture.graph, object, kOneReference, kMoveReferences);
}

/// The ids of the watched captures whose graphs have gone since the last call, or None.
ffi::Any destroyed_captures() {
  const std::scoped_lock lock(destroyed().mutex);
  if (destroyed().ids.empty()) return nullptr;
  return ffi::Array<std::int64_t>(std::exchange(destroyed().ids, {}));
}

int exchange_capture_mode(int mode) {
  call_driver("cuThreadExchangeStreamCaptureMode", &mode);
  return mode;
}

TVM_FFI_STATIC_INIT_BLOCK() {
  ffi::Function::SetGlobal("plumb.capture_id", ffi::Function::FromTyped(capture_id));
  ffi::Function::SetGlobal("plumb.watch_capture", ffi::Function::FromTyped(watch_capture));
  ffi::Function::SetGlobal("plumb.destroyed_captures", ffi::Function::FromTyped(destroyed_captures));
  ffi::Function::SetGlobal("plumb.exchange_capture_mode", ffi::Function::FromTyped(exchange_capture_mode));
}

}  // namespace
}  // namespace plumb::detail::python
