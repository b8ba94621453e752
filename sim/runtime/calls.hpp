// What the files of stand-in functions share.
#pragma once

#include <bit>
#include <span>

#include "runtime/device.hpp"

namespace plumb::sim {

/// guarded(), for the runtime, which also keeps the error for cudaGetLastError().
cudaError_t runtime_call(const std::function<void(Device&)>& body);

/// The runtime's attributes and the driver's have the same numbers and layout.
template <class Attribute>
Shape with_attributes(Shape shape, std::span<const Attribute> attributes) {
  for (const Attribute& attribute : attributes) {
    const auto copy = std::bit_cast<cudaLaunchAttribute>(attribute);
    if (copy.id == cudaLaunchAttributeClusterDimension) shape.cluster = std::bit_cast<Dim3>(copy.val.clusterDim);
    if (copy.id == cudaLaunchAttributeProgrammaticStreamSerialization) {
      shape.starts_early = copy.val.programmaticStreamSerializationAllowed != 0;
    }
    require(copy.id != cudaLaunchAttributeCooperative || copy.val.cooperative == 0, cudaErrorNotSupported);
  }
  return shape;
}

}  // namespace plumb::sim
