// The runtime's functions for memory, streams, events and graphs.
#include <cstring>

#include "runtime/calls.hpp"

namespace plumb::sim {
namespace {

std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uint64_t>(pointer); }

/// A range that starts in an allocation must end there. One that is said to be on the device must start in one.
void require_within(Device& device, const void* start, std::size_t bytes, bool is_on_device) {
  GlobalMemory& memory = device.gpu.memory;
  if (bytes == 0 || (!is_on_device && memory.find(address_of(start), 1) == nullptr)) return;
  require(memory.find(address_of(start), bytes) != nullptr);
}

void wait_for(Device& device, const Clock& clock) {
  device.streams.host_sees(clock);
  require(!device.has_crashed, cudaErrorLaunchFailure);
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** pointer, std::size_t bytes) {
  return runtime_call([=](Device& device) {
    *pointer = bytes == 0 ? nullptr : device.gpu.memory.allocate(bytes);
    require(bytes == 0 || *pointer != nullptr, cudaErrorMemoryAllocation);
  });
}

cudaError_t cudaFree(void* pointer) {
  return runtime_call([=](Device& device) {
    device.streams.host_sees_all();
    require(pointer == nullptr || device.gpu.memory.free(address_of(pointer)));
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return runtime_call([=](Device& device) {
    require(!device.has_crashed, cudaErrorLaunchFailure);
    require_within(device, to, bytes, kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice);
    require_within(device, from, bytes, kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice);
    device.streams.enqueue(stream, [=, &device](Epoch /*place*/, const Clock& /*after*/) {
      if (bytes > 0) std::memmove(to, from, bytes);
      device.gpu.memory.mark_written(address_of(to), bytes);
    });
  });
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  const cudaError_t status = cudaMemcpyAsync(to, from, bytes, kind, nullptr);
  return status != cudaSuccess ? status : cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  return runtime_call([=](Device& device) {
    require_within(device, to, bytes, true);
    device.streams.enqueue(stream, [=, &device](Epoch /*place*/, const Clock& /*after*/) {
      if (bytes > 0) std::memset(to, value, bytes);
      device.gpu.memory.mark_written(address_of(to), bytes);
    });
  });
}

cudaError_t cudaMemset(void* to, int value, std::size_t bytes) { return cudaMemsetAsync(to, value, bytes, nullptr); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return runtime_call([=](Device& device) { *stream = device.streams.create((flags & cudaStreamNonBlocking) == 0); });
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }

// What it has done must still be ordered with the rest, so it stays.
cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) { return cudaSuccess; }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return runtime_call([=](Device& device) {
    require(device.streams[stream].capture == nullptr, cudaErrorStreamCaptureUnsupported);
    device.streams.enqueue(stream, [&](Epoch /*place*/, const Clock& after) { wait_for(device, after); });
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }

cudaError_t cudaDeviceSynchronize() {
  return runtime_call([](Device& device) {
    device.streams.host_sees_all();
    wait_for(device, {});
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return runtime_call([=](Device& /*device*/) { *event = new CUevent_st; });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return runtime_call([=](Device& /*device*/) { delete event; });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return runtime_call([=](Device& device) {
    require(device.streams[stream].capture == nullptr, cudaErrorNotSupported);
    device.streams.enqueue(stream, [=](Epoch /*place*/, const Clock& after) { event->clock = after; });
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return runtime_call([=](Device& device) { device.streams[stream].clock.join(event->clock); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return runtime_call([=](Device& device) { wait_for(device, event->clock); });
}

cudaError_t cudaEventElapsedTime(float* /*milliseconds*/, cudaEvent_t /*start*/, cudaEvent_t /*end*/) {
  return runtime_call([](Device& /*device*/) { throw Refusal(cudaErrorNotSupported); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  return runtime_call([=](Device& device) {
    require(&device.streams[stream] != &device.streams[nullptr], cudaErrorStreamCaptureUnsupported);
    require(device.streams[stream].capture == nullptr, cudaErrorIllegalState);
    device.streams[stream].capture = new CUgraph_st;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return runtime_call([=](Device& device) {
    *status = device.streams[stream].capture != nullptr ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return runtime_call([=](Device& device) {
    *graph = std::exchange(device.streams[stream].capture, nullptr);
    require(*graph != nullptr, cudaErrorIllegalState);
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long /*flags*/) {
  return runtime_call([=](Device& /*device*/) { *executable = new CUgraphExec_st{*graph}; });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return runtime_call([=](Device& device) {
    for (const CUgraph_st::Work& work : executable->work) device.streams.enqueue(stream, work);
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return runtime_call([=](Device& /*device*/) { delete graph; });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return runtime_call([=](Device& /*device*/) { delete executable; });
}

}  // extern "C"
}  // namespace plumb::sim
