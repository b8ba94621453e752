// Work runs as soon as it is queued. Streams only keep the order that a real GPU would promise.
#pragma once

#include <cuda_runtime_api.h>

#include <deque>
#include <functional>
#include <vector>

#include "machine/clock.hpp"

// The runtime's opaque types.
struct CUgraph_st {
  /// It is told its place in its stream, and what it comes after.
  using Work = std::function<void(plumb::sim::Epoch, const plumb::sim::Clock&)>;
  std::vector<Work> work;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUevent_st {
  plumb::sim::Clock clock;
};

struct CUstream_st {
  plumb::sim::Epoch last;
  bool waits_for_legacy = true;
  plumb::sim::Clock clock;
  CUgraph_st* capture = nullptr;
};

namespace plumb::sim {

class Streams {
 public:
  Streams() { create(true); }

  cudaStream_t create(bool waits_for_legacy);
  CUstream_st& operator[](cudaStream_t handle);

  void enqueue(cudaStream_t handle, const CUgraph_st::Work& work);

  /// The host has waited for this.
  void host_sees(const Clock& clock) { host_.join(clock); }
  void host_sees_all();

 private:
  std::deque<CUstream_st> streams_;  // The first is the legacy default stream.
  Clock host_;
};

}  // namespace plumb::sim
