"""One point of the comparison: each entry is checked alone, and those that pass are timed in turn."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from bench.model import Rival, Settings
from bench.results import Result, Timing
from bench.timing import measure

T = TypeVar("T")
MAX_INPUT_SETS = 32
SHORT_PAUSE_MS = 4
HOT_ROWS = 512  # From here on a replay can lower the GPU's clock, and gets the full pause.
NARROW = 16  # A row this short, such as a token's routing weights, is too noisy to be judged alone.
CHUNK_ELEMENTS = 2**26

Clock = Callable[[Sequence[Rival], Settings], list[Timing]]
IN_TURN = partial(measure, eager=False)


@dataclass(frozen=True)
class Entry:
    name: str
    build: Callable[[Any], Rival]
    """Takes the point's data."""
    compiles: bool = False
    """It compiles kernels when it is first called, so the warm-up calls it."""


@dataclass(frozen=True)
class Point:
    kind: str
    """The class of work that it is scored in."""
    name: str
    subject: str
    """Points with the same subject share their weights and most of their kernels."""
    rows: int
    flops: int
    data: Callable[[Settings], Any]
    entries: Sequence[Entry]
    """Plumb's first."""
    clock: Clock = IN_TURN

    def result(self, timings: Sequence[Timing] = (), failure: str = "") -> Result:
        return Result(self.kind, self.name, self.flops, self.subject, list(timings), failure)


class Weights:
    """What the points of one subject share."""

    def __init__(self) -> None:
        self._prepared: dict[tuple[Any, ...], Any] = {}

    def prepared(self, prepare: Callable[..., T], *options: Any) -> T:
        """`prepare(self, *options)`, computed once."""
        key = (prepare, *options)
        if key not in self._prepared:
            self._prepared[key] = prepare(self, *options)
        found: T = self._prepared[key]
        return found


@lru_cache(maxsize=1)
def current_weights(make: Callable[..., Weights], *arguments: Any) -> Any:
    """The card holds one subject's at a time."""
    return make(*arguments)


def normal(*shape: int, device: str, std: float = 1) -> Tensor:
    return torch.empty(shape, device=device, dtype=torch.bfloat16).normal_(0, std)


def row_error(got: Tensor, want: Tensor) -> float:
    """The worst row's, as a share of its norm or of a typical row's, whichever is more."""
    if got.shape != want.shape:
        raise ValueError(f"the result's shape is {tuple(got.shape)}, not {tuple(want.shape)}")
    width = want.shape[-1] if want.shape[-1] > NARROW else want.numel()
    chunks = (one.reshape(-1, width).split(max(1, CHUNK_ELEMENTS // width)) for one in (got, want))
    distances = torch.cat([(ours - theirs).norm(dim=1) for ours, theirs in zip(*chunks, strict=True)])
    sizes = want.reshape(-1, width).norm(dim=1)
    return float((distances / sizes.maximum(sizes.mean())).nan_to_num(math.inf, math.inf).max())


def checked(calls: Sequence[Callable[[], Tensor]], reference: Callable[[], Tensor], tolerance: float) -> Rival:
    """A call for each input set. The first's result must match the reference, and the others' must be finite."""

    def error(outputs: Sequence[Tensor]) -> float:
        finite = all(output.isfinite().all() for output in outputs)
        return row_error(outputs[0], reference()) / tolerance if finite else math.inf

    return Rival("", lambda number: calls[number](), len(calls), error)


def absent(name: str, reason: str) -> Timing:
    return Timing(name, [], 0, 0, None, reason=reason)


def cause(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:400]


def _unless_wrong(timing: Timing) -> Timing:
    if timing.right:
        return timing
    how = "not finite or not written" if timing.error is None else f"off by {timing.error:.3g} times the bound"
    return absent(timing.rival, f"its result is {how}")


def _try_alone(entry: Entry, data: Any, settings: Settings) -> Rival | Timing:
    try:
        rival = replace(entry.build(data), name=entry.name)
        (trial,) = measure([rival], replace(settings, replays=1, pause_ms=0), eager=False)
    except Exception as error:
        if settings.device == "cuda":
            torch.cuda.synchronize()  # After a fault this raises too, and ends the worker, whose context is lost.
        return absent(entry.name, cause(error))
    return rival if trial.right else _unless_wrong(trial)


def race(point: Point, settings: Settings, barred: Mapping[str, str], announce: Callable[[str], None]) -> Result:
    """`barred` says why some entries must not be tried. `announce` is told whose code runs next, or "" for anyone's."""
    if point.rows < HOT_ROWS:
        settings = replace(settings, pause_ms=min(settings.pause_ms, SHORT_PAUSE_MS))
    data = point.data(settings)
    timings = {name: absent(name, reason) for name, reason in barred.items()}
    rivals = []
    for entry in point.entries:
        if entry.name not in barred:
            announce(entry.name)
            tried = _try_alone(entry, data, settings)
            if isinstance(tried, Rival):
                rivals.append(tried)
            else:
                timings[entry.name] = tried
    announce("")
    timings |= {timing.rival: _unless_wrong(timing) for timing in point.clock(rivals, settings)}
    ordered = [timings[entry.name] for entry in point.entries]
    failures = [f"{one.rival}: {one.reason}" for one in ordered if one.rival.startswith("Plumb") and not one.right]
    return point.result(ordered, "; ".join(failures))
