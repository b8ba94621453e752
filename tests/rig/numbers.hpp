// The reference's own arithmetic, for host and device. It shares no code with the library.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "plumb/plumb.h"

#ifdef __CUDACC__
#define RIG_FUNCTION __host__ __device__ inline
#else
#define RIG_FUNCTION inline
#endif

namespace plumb::rig {

RIG_FUNCTION int bytes_of(int dtype) {
  if (dtype >= PLUMB_F64) return dtype == PLUMB_F64 ? 8 : 1;
  return dtype == PLUMB_F32 ? 4 : 2;
}

template <typename To, typename From>
RIG_FUNCTION To with_bits_of(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <typename T>
RIG_FUNCTION T& at(std::uintptr_t address) {
  return *reinterpret_cast<T*>(address);
}

/// The nearest value of the type, ties to even.
RIG_FUNCTION double round_to(int dtype, double value) {
  if (value == 0 || !std::isfinite(value) || dtype == PLUMB_F64) return value;
  if (dtype == PLUMB_F32) return static_cast<float>(value);
  const bool half = dtype == PLUMB_F16;
  const int top = half ? 15 : 127;
  const int exponent = ilogb(value) < 1 - top ? 1 - top : ilogb(value);
  const int last_place = exponent - (half ? 10 : 7);
  const double rounded = scalbn(rint(scalbn(value, -last_place)), last_place);
  return ilogb(rounded) > top ? rounded * HUGE_VAL : rounded;
}

RIG_FUNCTION std::uint32_t load_bits(int dtype, std::uintptr_t address) {
  return dtype == PLUMB_F32 ? at<std::uint32_t>(address) : at<std::uint16_t>(address);
}

RIG_FUNCTION float decode(int dtype, std::uint32_t bits) {
  if (dtype != PLUMB_F16) return with_bits_of<float>(dtype == PLUMB_BF16 ? bits << 16 : bits);
  const std::uint32_t widened = (bits & 0x8000) << 16 | (bits & 0x7FFF) << 13;
  if ((bits & 0x7C00) == 0x7C00) return with_bits_of<float>(widened | 0x7F800000);
  return with_bits_of<float>(widened) * 0x1p112F;
}

/// `value` is finite, and the type holds it exactly.
RIG_FUNCTION void store(int dtype, std::uintptr_t address, double value) {
  const auto single = static_cast<float>(value);
  if (dtype == PLUMB_F64) at<double>(address) = value;
  if (dtype == PLUMB_F32) at<float>(address) = single;
  if (dtype == PLUMB_BF16) at<std::uint16_t>(address) = with_bits_of<std::uint32_t>(single) >> 16;
  if (dtype == PLUMB_F16) {
    const auto bits = with_bits_of<std::uint32_t>(single * 0x1p-112F);
    at<std::uint16_t>(address) = (bits >> 16 & 0x8000) | (bits >> 13 & 0x7FFF);
  }
}

/// SplitMix64's finaliser.
RIG_FUNCTION std::uint64_t scramble(std::uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

RIG_FUNCTION double activate(int activation, double x) {
  if (activation == PLUMB_RELU) return x < 0 ? 0 : x;
  if (activation == PLUMB_GELU) return 0.5 * x * (1 + erf(x / sqrt(2.0)));
  if (activation == PLUMB_GELU_TANH) return 0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
  if (activation == PLUMB_SILU) return x / (1 + exp(-x));
  return x;
}

}  // namespace plumb::rig
