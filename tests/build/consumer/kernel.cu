// Compiles only as C++20 with --expt-relaxed-constexpr, both of which plumb::toolkit must bring.
#include <bit>
#include <plumb/core/operand.hpp>

__global__ void scale(unsigned* out, plumb::DType type) {
  *out = std::bit_cast<unsigned>(static_cast<float>(*out) * plumb::detail::size_of(type));
}
