"""The two clocks: a GPU's, on replays of a CUDA graph, and the host's, on eager calls."""

import math
import time
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from bench.model import Rival, Settings
from bench.results import Timing

ROTATION_BYTES = 200_000_000
MAX_INPUT_SETS = 128
MAX_OUTPUT_BYTES = 2_000_000_000
MIN_CALLS = 8
EAGER_CALLS = 200  # Few enough that the launch queue never fills.
BUSY_CYCLES = 1_000_000


def input_set_count(input_bytes: int, output_bytes: int, settings: Settings) -> int:
    """Enough that L2 cannot hold the inputs, except for tiny problems, and where the outputs flush it anyway."""
    wanted = math.ceil(ROTATION_BYTES / input_bytes)
    return min(wanted, 2 if settings.smoke else MAX_INPUT_SETS, math.ceil(MAX_OUTPUT_BYTES / output_bytes))


class EagerClock:
    def __init__(self, rival: Rival, least_calls: int) -> None:
        self.rival = rival
        self.calls = rival.input_sets * math.ceil(least_calls / rival.input_sets)
        self.outputs: list[Tensor] = []

    def queue_calls(self) -> None:
        call, numbers = self.rival.call, range(self.rival.input_sets)
        for _ in range(self.calls // self.rival.input_sets):
            self.outputs.clear()
            self.outputs.extend(map(call, numbers))

    def replay_us(self) -> float:
        start = time.perf_counter()
        self.queue_calls()
        seconds = time.perf_counter() - start
        if self.outputs[0].is_cuda:
            torch.cuda.synchronize()
        return seconds * 1e6


class GraphClock(EagerClock):
    def __init__(self, rival: Rival) -> None:
        super().__init__(rival, MIN_CALLS)
        rival.call(0)  # Libraries load kernels and allocate in their first call, which a capture forbids.
        # Not `with torch.cuda.graph`, which collects garbage and empties the allocator's cache each time.
        self.graph = torch.cuda.CUDAGraph()
        self.graph.capture_begin(pool=_pool_owner().pool())
        try:
            self.queue_calls()
        finally:
            self.graph.capture_end()

    def replay_us(self) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(BUSY_CYCLES)  # The graph's launch hides behind this kernel.
        start.record()
        self.graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3


@cache
def _pool_owner() -> torch.cuda.CUDAGraph:
    """All graphs share this one's memory pool, which lasts only while a graph uses it."""
    scratch, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    graph.capture_begin()
    scratch.zero_()
    graph.capture_end()
    return graph


def measure(rivals: Sequence[Rival], settings: Settings, eager: bool) -> list[Timing]:
    """Times the rivals in turn, then verifies what the timed calls wrote. On a GPU, call it on a side stream."""
    clocks: list[EagerClock]
    if settings.device == "cpu":
        clocks = [EagerClock(rival, 1) for rival in rivals]
    else:
        clocks = [EagerClock(rival, EAGER_CALLS) if eager else GraphClock(rival) for rival in rivals]
    for clock in clocks:
        clock.replay_us()
        for output in clock.outputs:
            output.fill_(math.nan)

    samples: list[list[float]] = [[] for _ in clocks]
    for _ in range(settings.replays):
        for clock, times in zip(clocks, samples, strict=True):
            if not eager:
                time.sleep(settings.pause_ms / 1e3)
            times.append(round(clock.replay_us() * clock.rival.time_scale / clock.calls, 3))

    timings = []
    for rival, clock, times in zip(rivals, clocks, samples, strict=True):
        error = rival.error(clock.outputs)
        timing = Timing(rival.name, times, clock.calls, rival.input_sets, error if math.isfinite(error) else None)
        if rival.plan:
            timing.kernel, timing.reason = rival.plan.kernel, rival.plan.reason
        timings.append(timing)
    return timings
