"""Runs cases in a worker process, which is replaced if a kernel faults or hangs, so that the others still run.

Workers are forked to spare each the import of torch. This process must therefore never touch CUDA.
"""

import gc
import multiprocessing
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from multiprocessing.connection import Connection

import torch

import plumb
from bench.model import Case, Rival, Set, Settings
from bench.results import Result
from bench.timing import measure

Job = tuple[Set, Case]
MAX_LOST_WORKERS = 3  # In one set. Past that, the fault is not one case's.


class NoDeviceError(Exception):
    pass


def run_jobs(jobs: Sequence[Job], settings: Settings, machine: dict[str, str]) -> Iterator[Result]:
    """Yields a result for each job, and fills in `machine`."""
    for environment, group in groupby(jobs, key=lambda job: job[0].environment):
        pending = list(group)
        lost: list[str] = []
        while pending:
            for result, worker_lost in _run_in_worker(tuple(pending), settings, environment, machine):
                pending.pop(0)
                lost += [result.set] * worker_lost
                yield result
            while pending and lost.count(pending[0][0].name) >= MAX_LOST_WORKERS:
                yield _result(pending.pop(0), f"not run: {MAX_LOST_WORKERS} earlier cases crashed or hung")


def _result(job: Job, failure: str = "") -> Result:
    benchmark, case = job
    return Result(benchmark.name, case.name, case.flops, case.group, failure=failure)


def _run_in_worker(
    jobs: Sequence[Job], settings: Settings, environment: Mapping[str, str], machine: dict[str, str]
) -> Iterator[tuple[Result, bool]]:
    """Yields each result, and whether its case cost the worker, which ends the series."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    worker = context.Process(target=_work, args=(jobs, settings, environment, writer))
    worker.start()
    writer.close()
    try:
        machine |= reader.recv()
        if "device" not in machine:
            raise NoDeviceError
        for job in jobs:
            try:
                answered = reader.poll(settings.limit_s)
                answer = reader.recv() if answered else (_result(job, f"hung for {settings.limit_s:g} s"), True)
            except EOFError:
                answer = _result(job, "the process crashed"), True
            yield answer
            if answer[1]:
                return
    finally:
        worker.kill()
        worker.join()
        reader.close()


def _work(jobs: Sequence[Job], settings: Settings, environment: Mapping[str, str], writer: Connection) -> None:
    os.environ.update(environment)
    torch.set_num_threads(1)  # A thread pool does not survive a fork.
    machine = {"plumb": plumb.__version__, "torch": str(torch.__version__)}
    if settings.device == "cuda" and torch.cuda.is_available():
        machine["device"] = torch.cuda.get_device_name()
        torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
    elif settings.smoke:
        machine["device"] = "CPU"
        settings = replace(settings, device="cpu")
    writer.send(machine)
    if "device" not in machine:
        return
    torch.manual_seed(0)
    for job in jobs:
        result = _run_case(job, settings)
        if result.failure:
            gc.collect()  # A graph that dies later would take cuBLAS's workspace from the graphs of another case.
        writer.send((result, settings.device == "cuda" and not _tidy_gpu()))


def _run_case(job: Job, settings: Settings) -> Result:
    benchmark, case = job
    result = _result(job)
    rivals: Sequence[Rival] = ()
    try:
        rivals = case.rivals(settings)
        result.timings = measure(rivals, settings, benchmark.eager)
    except Exception as error:
        result.failure = f"{type(error).__name__}: {error}".splitlines()[0]
    if result.failure and len(rivals) > 1:
        with suppress(Exception):  # If it was a peer that refused, Plumb's time is still worth having.
            result.timings = measure(rivals[:1], settings, benchmark.eager)
            result.failure = f"a peer raised {result.failure} "
    for timing in result.timings:
        if not timing.right:
            how = (
                "not finite, not written or not exact"
                if timing.error is None
                else f"off by {timing.error:.3g} times the bound"
            )
            result.failure += f"{timing.rival}'s result is {how} {timing.kernel}".strip() + ". "
    return result


def _tidy_gpu() -> bool:
    """Returns whether the CUDA context still works."""
    try:
        torch.cuda.synchronize()
        if torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[1] // 2:
            torch.cuda.empty_cache()
    except RuntimeError:
        return False
    return True
