"""Plain SwiGLU as an epilogue for `triton_kernels`, which has gpt-oss's gate alone."""

import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def plain_swiglu(x: tl.tensor) -> tl.tensor:
    gate, up = tl.split(tl.reshape(x, (x.shape[0], x.shape[1] // 2, 2)))
    return gate / (1 + tl.exp(-gate)) * up
