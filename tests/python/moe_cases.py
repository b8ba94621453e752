"""Random mixture-of-experts layers, and what they should compute."""

from dataclasses import dataclass, field

import torch
from torch.nn import functional

import plumb

GPT_OSS = {"gate_order": "interleaved", "alpha": 1.702, "limit": 1.5, "up_offset": 1.0}
ARRAYS = ("x", "topk_weights", "gate_up", "down", "gate_up_bias", "down_bias")
TOLERANCES = {torch.bfloat16: 2**-5, torch.float16: 2**-8, torch.float32: 2**-16}


@dataclass
class Case:
    tokens: int = 13
    top_k: int = 3
    experts: int = 5
    hidden: int = 32
    inner: int = 16
    dtype: torch.dtype = torch.bfloat16
    biased: bool = False
    layout: str = "plain"  # Or "transposed" weights, or "strided" everything.
    options: dict = field(default_factory=dict)

    def __str__(self):
        sizes = f"T{self.tokens}-k{self.top_k}-E{self.experts}-H{self.hidden}-I{self.inner}"
        return "-".join([sizes, str(self.dtype)[6:], self.layout, *map(str, self.options.values())])

    def draw(self, device):
        """Some ids are out of range, some repeat within a token, and one expert has no tokens."""
        torch.manual_seed(0)
        experts, hidden, inner = self.experts, self.hidden, self.inner
        ids = torch.randint(-1, experts + 1, (self.tokens, self.top_k), device=device)
        ids[ids == 1] = 2**32 + 1 if self.tokens % 2 else 0
        ids.view(-1)[:1] = 0

        def normal(*shape, scale=1.0):
            return (torch.randn(shape, device=device) * scale).to(self.dtype)

        weights = torch.rand(ids.shape, device=device)
        arrays = {
            "x": normal(self.tokens, hidden),
            "topk_ids": ids if self.tokens % 2 else ids.int(),
            "topk_weights": weights.to(self.dtype) if self.top_k % 2 else weights,
            "gate_up": normal(experts, 2 * inner, hidden, scale=hidden**-0.5),
            "down": normal(experts, hidden, inner, scale=inner**-0.5),
        }
        if self.biased:
            arrays |= {"gate_up_bias": normal(experts, 2 * inner), "down_bias": normal(experts, hidden)}
        return {name: self.laid_out(array) for name, array in arrays.items()}

    def laid_out(self, array):
        if self.layout == "strided":
            return torch.stack([array, array], -1)[..., 1]
        return array.mT.contiguous().mT if self.layout == "transposed" and array.ndim == 3 else array


def gate(pre, activation="swiglu", gate_order="gate_first", alpha=1.0, limit=None, up_offset=0.0):
    first, second = (pre[..., ::2], pre[..., 1::2]) if gate_order == "interleaved" else pre.chunk(2, -1)
    g, u = (second, first) if gate_order == "up_first" else (first, second)
    if limit is not None:
        # Not clamp(), whose slope at the limit depends on PyTorch's release.
        g, u = torch.where(g > limit, limit, g), torch.where(u.abs() > limit, u.detach().sign() * limit, u)
    act = functional.silu(alpha * g) if activation == "swiglu" else functional.gelu(alpha * g, approximate="tanh")
    return (u + up_offset) * act / alpha


def combined(rows, ids, weights):
    """`rows` holds every expert's result for every token."""
    chosen = ids == torch.arange(len(rows), device=ids.device)[:, None, None]
    return (rows * torch.where(chosen, weights, 0).sum(-1, keepdim=True)).sum(0)


def reference(x, topk_ids, topk_weights, gate_up, down, gate_up_bias=None, down_bias=None, **options):
    """Every expert takes every token, in FP64. The pre-activation is rounded, since a clamp's slope depends on it."""
    pre = x.double() @ gate_up.double().mT
    if gate_up_bias is not None:
        pre = pre + gate_up_bias[:, None]
    pre = pre + (pre.to(x.dtype) - pre).detach()
    rows = gate(pre, **options) @ down.double().mT
    if down_bias is not None:
        rows = rows + down_bias[:, None]
    return combined(rows, topk_ids, topk_weights.double())


def results(function, arrays, wanted=ARRAYS, lay_out=lambda dy: dy, **options):
    """The result and the wanted gradients, by name."""
    leaves = {name: arrays[name].detach().requires_grad_() for name in wanted if name in arrays}
    y = function(**(arrays | leaves), **options)
    dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(arrays["x"]).to(y)
    gradients = torch.autograd.grad(y, list(leaves.values()), lay_out(dy))
    return {"y": y.detach(), **dict(zip(leaves, gradients, strict=True))}


def faults(found, expected, tolerance, outliers=0.0):
    """A line for each array in which more than a share of `outliers` is wrong."""
    lines = []
    for name, want in expected.items():
        got, want = found[name].double(), want.double()
        scale = want.square().sum().div(want.count_nonzero().clamp(min=1)).sqrt()
        wrong = ~((got - want).abs() <= tolerance * (want.abs() + scale))
        if wrong.sum() > outliers * wrong.numel():
            at = tuple(wrong.nonzero()[0].tolist())
            lines.append(f"{name}: {wrong.sum()} of {wrong.numel()} wrong; at {at}, {got[at]:.5g} for {want[at]:.5g}")
    return lines


def same_bits(first, second):
    return [name for name in first if torch.equal(first[name], second[name])] == list(first)


def check(case, device):
    arrays = case.draw(device)
    found = results(plumb.moe, arrays, lay_out=case.laid_out, **case.options)
    # Summed in another order, a rare pre-activation rounds to the other side of the limit.
    outliers = 0.002 if "limit" in case.options and device == "cuda" else 0
    assert not faults(found, results(reference, arrays, **case.options), TOLERANCES[case.dtype], outliers)
    assert same_bits(found, results(plumb.moe, arrays, lay_out=case.laid_out, pdl=False, sm_limit=3, **case.options))
    assert torch.equal(found["y"], plumb.moe(**arrays, **case.options)), "inference differs from training"
