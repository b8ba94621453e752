#include "runtime/streams.hpp"

namespace plumb::sim {

cudaStream_t Streams::create(bool waits_for_legacy) {
  return &streams_.emplace_back(CUstream_st{{static_cast<std::uint32_t>(streams_.size()), 1, 0}, waits_for_legacy});
}

CUstream_st& Streams::operator[](cudaStream_t handle) {
  if (handle == nullptr || handle == cudaStreamLegacy) return streams_.front();
  if (handle != cudaStreamPerThread) return *handle;
  thread_local CUstream_st* const own = create(true);
  return *own;
}

void Streams::enqueue(cudaStream_t handle, const CUgraph_st::Work& work) {
  CUstream_st& stream = (*this)[handle];
  if (stream.capture != nullptr) return stream.capture->work.push_back(work);

  const CUstream_st& legacy = streams_.front();
  stream.clock.join(host_);
  for (const CUstream_st& other : streams_) {
    if ((&stream == &legacy || &other == &legacy) && stream.waits_for_legacy && other.waits_for_legacy) {
      stream.clock.join(other.clock);
    }
  }
  ++stream.last.time;
  work(stream.last, stream.clock);
  stream.clock.see(stream.last);
}

void Streams::host_sees_all() {
  for (const CUstream_st& stream : streams_) host_sees(stream.clock);
}

}  // namespace plumb::sim
