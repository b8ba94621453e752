"""The sizes that are timed. Needs no torch."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Model:
    """The shape of a layer of experts."""

    name: str
    experts: int
    top_k: int
    hidden: int
    intermediate: int
    oss_gate: bool = False
    """It has gpt-oss's biases and its clamped, interleaved gate, in place of SwiGLU."""

    def flops(self, tokens: int) -> int:
        """Of the forward pass. The backward pass has twice as many."""
        return 6 * tokens * self.top_k * self.hidden * self.intermediate

    def shrunk(self) -> "Model":
        return replace(self, experts=4, top_k=2, hidden=128, intermediate=128)


@dataclass(frozen=True)
class Projection:
    n: int
    k: int


QWEN3 = Model("Qwen3-30B", 128, 8, 2048, 768)
MODELS = (QWEN3, Model("gpt-oss-20b", 32, 4, 2880, 2880, oss_gate=True))
TOKENS = (1, 16, 64, 512, 4096, 16384)
TRAINING_TOKENS = (512, 4096, 16384)
SKEWED_TOKENS = {QWEN3: (16, 512, 4096, 16384)}
SKEW = 0.5  # An expert's popularity is exp(SKEW * normal).

# Llama-70B's up and down projections, and Qwen3-8B's up, down and output projections.
PROJECTIONS = (
    Projection(57344, 8192),
    Projection(8192, 28672),
    Projection(24576, 4096),
    Projection(4096, 12288),
    Projection(4096, 4096),
)
ROWS = (1, 16, 32, 64, 128, 512, 4096)
SMOKE_ROWS = 12


@dataclass(frozen=True)
class Published:
    """A shape of SonicMoE's, and its TFLOP/s on an H100."""

    tokens: int
    hidden: int
    intermediate: int
    experts: int
    top_k: int
    forward: int
    backward: int

    @property
    def model(self) -> Model:
        name = f"T={self.tokens} H={self.hidden} I={self.intermediate} E={self.experts} k={self.top_k}"
        return Model(name, self.experts, self.top_k, self.hidden, self.intermediate)


# The rates were read off the chart in figure 14 of SonicMoE's paper, arXiv 2512.14080.
SONIC_MOE = (
    Published(40960, 768, 256, 128, 8, 336, 364),
    Published(40960, 768, 512, 64, 4, 396, 396),
    Published(40960, 768, 1024, 32, 2, 405, 435),
    Published(24576, 1536, 256, 128, 8, 364, 405),
    Published(24576, 1536, 512, 64, 4, 433, 439),
    Published(24576, 1536, 1024, 32, 2, 465, 467),
    Published(32768, 4096, 256, 256, 16, 429, 461),
    Published(32768, 4096, 512, 128, 8, 504, 512),
    Published(32768, 4096, 1024, 64, 4, 553, 555),
    Published(32768, 4096, 512, 256, 16, 519, 527),
    Published(32768, 4096, 1024, 128, 8, 559, 568),
    Published(32768, 4096, 2048, 64, 4, 596, 587),
)
