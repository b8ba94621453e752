#pragma once

#include "kernels/entry.hpp"
#include "steps/decode_fp4.hpp"

namespace plumb::detail {

struct DecodeFp4Params {
  Pending<DecodeFp4::Operands> operands;
  DecodeFp4::Shape shape;
  bool release_early;
};

extern const Entry<DecodeFp4Params> kDecodeFp4;

}  // namespace plumb::detail
