"""The clocks: a GPU's, on replays of a CUDA graph or on eager training steps; and the host's, on eager calls."""

import math
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch

from bench.model import Rival, Settings
from bench.results import Timing

ROTATION_BYTES = 200_000_000
MAX_INPUT_SETS = 128
MAX_OUTPUT_BYTES = 2_000_000_000
MIN_CALLS = 8
EAGER_CALLS = 200  # Few enough that the launch queue never fills.
STEP_CALLS = 3  # Of a training step, which takes milliseconds.
BUSY_CYCLES = 1_000_000


def input_set_count(input_bytes: int, output_bytes: int, settings: Settings) -> int:
    """Enough that L2 cannot hold the inputs, except for tiny problems, and where the outputs flush it anyway."""
    wanted = math.ceil(ROTATION_BYTES / input_bytes)
    return min(wanted, 2 if settings.smoke else MAX_INPUT_SETS, math.ceil(MAX_OUTPUT_BYTES / output_bytes))


class EagerClock:
    def __init__(self, rival: Rival, least_calls: int) -> None:
        self.rival = rival
        self.calls = rival.input_sets * math.ceil(least_calls / rival.input_sets)
        self.outputs: list[Any] = []
        self.peak_bytes = 0

    def queue_calls(self) -> None:
        call, numbers = self.rival.call, range(self.rival.input_sets)
        for _ in range(self.calls // self.rival.input_sets):
            self.outputs.clear()
            self.outputs.extend(map(call, numbers))

    def spoil_outputs(self) -> None:
        for output in self.outputs:
            for tensor in self.rival.tensors(output):
                if tensor.itemsize == 1:
                    tensor.view(torch.uint8).fill_(0xFF)  # NaN in FP8, and in the scales of FP4.
                else:
                    tensor.fill_(math.nan)

    def replay_us(self) -> float:
        start = time.perf_counter()
        self.queue_calls()
        seconds = time.perf_counter() - start
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return seconds * 1e6


def _gpu_us(queue: Callable[[], None]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(BUSY_CYCLES)  # The first launch hides behind this kernel, as it would behind a model's last one.
    start.record()
    queue()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1e3


class StepClock(EagerClock):
    """Eager calls, which the GPU may have to wait for."""

    def __init__(self, rival: Rival) -> None:
        super().__init__(rival, STEP_CALLS)

    def replay_us(self) -> float:
        self.outputs.clear()
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        microseconds = _gpu_us(self.queue_calls)
        self.peak_bytes = torch.cuda.max_memory_allocated() - held
        return microseconds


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
        return _gpu_us(self.graph.replay)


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
    elif eager:
        clocks = [EagerClock(rival, EAGER_CALLS) for rival in rivals]
    else:
        clocks = [GraphClock(rival) if rival.graph else StepClock(rival) for rival in rivals]
    for clock in clocks:
        clock.replay_us()
        clock.spoil_outputs()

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
        timing.peak_bytes = clock.peak_bytes
        if rival.plan:
            timing.kernel, timing.reason = rival.plan.kernel, rival.plan.reason
        timings.append(timing)
    return timings
