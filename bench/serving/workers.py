"""The processes: many at once that fill the compilers' caches, and then one at a time that measures.

They are forked to spare each the import of torch. This process must therefore never touch CUDA.
"""

import gc
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from typing import Any

import torch

from bench.model import Settings
from bench.results import Result
from bench.runner import NoDeviceError
from bench.serving.race import Point, cause, race

Barred = Mapping[tuple[str, str], Mapping[str, str]]
"""For a class and a subject, the entries that are not tried again, and why."""


class Worker:
    """Runs `work(settings, send)` in a process group of its own, so that its compilers end with it."""

    def __init__(self, work: Callable[[Settings, Callable[[Any], None]], None], settings: Settings) -> None:
        context = multiprocessing.get_context("fork")
        self.reader, writer = context.Pipe(duplex=False)
        self.process = context.Process(target=self._main, args=(work, settings, writer))
        self.process.start()
        writer.close()
        assert self.process.pid
        self.group = self.process.pid
        os.setpgid(self.group, self.group)

    def _main(self, work: Callable[..., None], settings: Settings, writer: Connection) -> None:
        self.reader.close()
        os.environ["HUMMING_DISABLE_PARALLEL_BUILD"] = "1"  # The warm-up already has a process on each core.
        torch.set_num_threads(1)  # A thread pool does not survive a fork.
        if settings.device == "cuda" and torch.cuda.is_available():
            torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
        else:
            settings = replace(settings, device="cpu")
        torch.manual_seed(0)
        work(settings, writer.send)

    def stop(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.group, signal.SIGKILL)
        self.process.join()
        self.reader.close()


def _call_once(points: Sequence[Point]) -> Callable[..., None]:
    def work(settings: Settings, _send: Callable[[Any], None]) -> None:
        if settings.device == "cuda" or settings.smoke:
            for point in points:
                with suppress(Exception):  # The measuring worker meets it again, and reports it.
                    point.entries[0].build(point.data(settings)).call(0)

    return work


def warm_up(tasks: Sequence[Sequence[Point]], settings: Settings, processes: int, deadline: float) -> int:
    """Returns how many tasks did not finish. Their kernels are compiled later, when they are checked."""
    waiting = list(tasks)
    running: dict[Any, Worker] = {}
    try:
        while (waiting or running) and (left := deadline - time.monotonic()) > 0:
            while waiting and len(running) < processes:
                worker = Worker(_call_once(waiting.pop(0)), settings)
                running[worker.reader] = worker
            for reader in wait(list(running), left):
                running.pop(reader).stop()
    finally:
        for worker in running.values():
            worker.stop()
    return len(waiting) + len(running)


def _tidy_gpu(result: Result) -> None:
    torch.cuda.synchronize()  # After a fault this raises, and the entry last announced gets the blame.
    if result.failure or not all(timing.right for timing in result.timings):
        gc.collect()  # A graph that dies later would take cuBLAS's workspace from the graphs of another point.
    if torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[1] // 2:
        torch.cuda.empty_cache()


def _race_each(points: Sequence[Point], barred: Barred) -> Callable[..., None]:
    def work(settings: Settings, send: Callable[[Any], None]) -> None:
        on_gpu = settings.device == "cuda"
        send({"device": torch.cuda.get_device_name() if on_gpu else "CPU"})
        if not on_gpu and not settings.smoke:
            return
        for point in points:
            try:
                result = race(point, settings, barred.get((point.kind, point.subject), {}), send)
            except Exception as error:
                result = point.result(failure=cause(error))
            if on_gpu:
                _tidy_gpu(result)
            send(result)

    return work


def run_points(
    points: Sequence[Point], settings: Settings, deadline: float, machine: dict[str, str]
) -> Iterator[Result]:
    """Yields each point's result until the deadline, and fills in `machine`.

    An entry that crashes or hangs the worker is absent from the rest of its subject, and a new worker takes over.
    """
    pending = list(points)
    barred: dict[tuple[str, str], dict[str, str]] = {}
    while pending and time.monotonic() < deadline:
        worker, suspect, fate = Worker(_race_each(tuple(pending), barred), settings), "", "crashed"
        try:
            while pending:
                if not worker.reader.poll(max(0, min(settings.limit_s, deadline - time.monotonic()))):
                    fate = f"hung for {settings.limit_s:g} s"
                    break
                message = worker.reader.recv()
                if isinstance(message, Result):
                    pending.pop(0)
                    suspect = ""
                    yield message
                elif isinstance(message, str):
                    suspect = message
                else:
                    machine |= message
                    if machine["device"] == "CPU" and not settings.smoke:
                        raise NoDeviceError
        except EOFError:
            pass
        finally:
            worker.stop()
        if pending and time.monotonic() < deadline:
            point = pending[0]
            if suspect:
                barred.setdefault((point.kind, point.subject), {})[suspect] = f"it {fate} at {point.name}"
            else:
                yield pending.pop(0).result(failure=f"the process {fate}")
