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
  Pending<FeedMapOf<float>> floats[2];  ///< Or of TF32, which a rewritten map keeps.

  template <class T>
  [[nodiscard]] PLUMB_HOST_DEVICE const Pending<FeedMapOf<T>>& of(bool promoted) const {
    if constexpr (sizeof(T) == 1)
      return bytes[promoted ? 1 : 0];
    else if constexpr (sizeof(T) == 2)
      return halves[promoted ? 1 : 0];
    else
      return floats[promoted ? 1 : 0];
  }

  void set(int promoted, const FeedMapOf<Half>& map) { halves[promoted] = map; }
  void set(int promoted, const FeedMapOf<Byte>& map) { bytes[promoted] = map; }
  void set(int promoted, const FeedMapOf<float>& map) { floats[promoted] = map; }
  void set(int promoted, const FeedMapOf<Tf32>& map) { set(promoted, __builtin_bit_cast(FeedMapOf<float>, map)); }
};

/// Each product's blocks follow those of the one before. The first one's prefetching comes last.
template <int Products>
struct SetUpsParams {
  MapModels models;
  Pending<SetUpGroups> steps[Products];
  int block_ends[Products];
  bool release_early;
};
using SetUpParams = SetUpsParams<1>;

/// Only a `general` one takes other operands than two of 16 bits.
const Entry<SetUpParams>& hopper_set_up_entry(GroupForm form, bool general);
const Entry<SetUpParams>& sm100_set_up_entry(GroupForm form, bool general);
extern const Entry<SetUpParams> kPortableSetUp;
const Entry<SetUpsParams<2>>& experts_set_up_entry(GroupForm form, bool general);
extern const Entry<SetUpsParams<kMostJoinedSetUps>> kJoinedSetUp;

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
