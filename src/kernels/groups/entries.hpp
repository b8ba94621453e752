// The kernels that prepare a grouped product, as steps/grouped.hpp describes.
#pragma once

#include <cstdint>

#include "kernels/entry.hpp"
#include "plumb/gemm/feed.hpp"
#include "steps/grouped.hpp"

namespace plumb::detail {

/// Any maps of their types, without and with promotes_256(). Only those that a call needs are filled in.
struct MapModels {
  Pending<FeedMapOf<Half>> halves[2];
  Pending<FeedMapOf<Byte>> bytes[2];

  template <class T>
  [[nodiscard]] PLUMB_HOST_DEVICE const Pending<FeedMapOf<T>>& of(bool promoted) const {
    if constexpr (sizeof(T) == 2)
      return halves[promoted ? 1 : 0];
    else
      return bytes[promoted ? 1 : 0];
  }
};

struct SetUpParams {
  MapModels models;
  Pending<SetUpGroups> step;
  bool release_early;
};

const Entry<SetUpParams>& hopper_set_up_entry(bool rows_split, bool quantized);
const Entry<SetUpParams>& sm100_set_up_entry(bool rows_split, bool quantized);
extern const Entry<SetUpParams> kPortableSetUp;

/// Part of an Upload.
struct UploadParams {
  static constexpr int kMostWords = 1024;
  static constexpr bool kAllMemoryIsPending = true;

  std::uint64_t words[kMostWords];
  Pending<Ptr<std::uint64_t, Space::global>> to;
  int count;
  bool release_early;
};

extern const Entry<UploadParams> kUpload;

}  // namespace plumb::detail
