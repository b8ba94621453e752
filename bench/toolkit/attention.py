"""Times the attention example beside cuDNN's: `python -m bench.toolkit.attention`."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from bench.model import Rival, Settings
from bench.timing import measure
from examples.python.attention import attention

HEADS, LENGTH, DIM = 64, 8192, 128


def cudnn(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]


def compare(functions: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]]) -> bool:
    torch.manual_seed(0)
    q, k, v = torch.randn(3, HEADS, LENGTH, DIM, dtype=torch.bfloat16, device="cuda")
    exact = scaled_dot_product_attention(q[None].float(), k[None].float(), v[None].float(), is_causal=True)[0]

    def error(outputs: Sequence[Tensor]) -> float:
        return float(((outputs[0] - exact).norm(dim=2) / exact.norm(dim=2)).max()) * 2**7

    def rival(name: str) -> Rival:
        return Rival(name, lambda _: functions[name](q, k, v), 1, error)

    timings = measure([rival(name) for name in functions], Settings(), eager=False)
    print(torch.cuda.get_device_name(), "with cuDNN", torch.backends.cudnn.version())
    for timing in timings:
        rate = 2 * HEADS * LENGTH**2 * DIM / timing.us / 1e6
        verdict = "right" if timing.right else f"WRONG ({timing.error})"
        print(f"{timing.rival}: {timing.us:.0f} us, {rate:.0f} TFLOP/s, {timings[0].us / timing.us:.3f}x, {verdict}")
    return all(timing.right for timing in timings)


if __name__ == "__main__":
    with torch.cuda.stream(torch.cuda.Stream()):
        raise SystemExit(not compare({"cuDNN": cudnn, "Plumb": attention}))
