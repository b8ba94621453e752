"""The benchmark harness, on the CPU: everything but the graph clock."""

import os
import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

import plumb
from bench import formats, grouped, quantized
from bench.dense import Data, Problem, case, with_cublas, with_plumb
from bench.draw.__main__ import DRAWS, drawn
from bench.draw.race import Calls, Race
from bench.model import Case, Set, Settings
from bench.plot import plot
from bench.report import Target, means, progress, report
from bench.results import Result, Run, Timing
from bench.runner import MAX_LOST_WORKERS, run_jobs
from bench.sets import all_sets, fp8, layer
from bench.sets.moe import DECODE, PREFILL
from bench.timing import input_set_count, measure

CPU = Settings(replays=1, pause_ms=0, smoke=True, device="cpu")
PROBLEM = Problem(30, 28, 26)
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def test_every_set_runs_and_can_be_plotted(tmp_path):
    command = [sys.executable, "-m", "bench", "--smoke", "--replays=1", "--json", tmp_path / "run.json"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    run = Run.load(tmp_path / "run.json")
    counts = {name: len(results) for name, results in run.by_set().items()}
    assert counts == {name: len(found.cases) for name, found in all_sets().items()}

    run.results = [result for result in run.results if result.set in ("odd", "sweep", "random")]
    plot(run, tmp_path, "svg")
    for name in ("odd", "sweep", "random"):
        assert f"{name}, on CPU" in "".join(ElementTree.parse(tmp_path / f"{name}.svg").getroot().itertext())


def test_every_draw_runs_and_can_be_plotted(tmp_path):
    sets = [drawn(name, seed=1, count=4, smoke=True) for name in DRAWS]
    run = Run({"smoke": True, "seed": 1})
    run.results += run_jobs([(one, problem) for one in sets for problem in one.cases], CPU, run.machine)
    assert [result.failure for result in run.results] == [""] * 4 * len(DRAWS)

    run.results = run.by_set()["main"]
    for result, us in zip(run.results, (4, 1, 0.5, 0.5), strict=True):
        result.timings[0].samples_us, result.timings[1].samples_us = [us], [1]
    summary = "mean 1.00x, 25% under 0.9x, worst 0.25x"
    assert f"4 in all: {summary}" in report(run, {"main": sets[0].summary})
    plot(run, tmp_path, "svg")
    assert summary in "".join(ElementTree.parse(tmp_path / "main.svg").getroot().itertext())


def test_a_draw_depends_on_its_seed_and_not_on_its_length():
    def names(seed, count):
        return [one.name for one in drawn("main", seed, count, smoke=False).cases]

    assert names(1, 20)[:10] == names(1, 10) != names(2, 10)


def test_a_drawn_problem_whose_results_differ_fails():
    def make(normal):
        x = normal(8, 8)
        return Calls(lambda: 1.1 * x, lambda: x)

    (failure,) = failures(Set("wrong", "", [Race("wrong", 64, make).case()]))
    assert failure.startswith("Plumb's result is off by")


def spoil_corner(a, b, out):
    torch.mm(a, b, out=out)[-1, -1] += 1
    return out


@pytest.mark.parametrize(
    "run", [spoil_corner, lambda a, b, out: torch.mm(a[:, :-1], b[:-1], out=out)], ids=["one element", "short K"]
)
def test_wrong_results_are_caught(run):
    data = Data(Problem(300, 200, 256), CPU)
    timings = measure([with_plumb(data), data.rival("wrong", run, slack=1)], CPU, eager=False)
    assert [timing.right for timing in timings] == [True, False]


@pytest.mark.parametrize("weight_gradient", [False, True])
def test_a_misplaced_group_boundary_is_caught(weight_gradient):
    data = grouped.Data(grouped.Problem("", 8, 512, 64, 128, weight_gradient=weight_gradient), CPU)
    assert measure([grouped.with_plumb(data)], CPU, eager=False)[0].right
    data.offs[3] += 1
    assert not measure([grouped.with_plumb(data)], CPU, eager=False)[0].right


def test_routing():
    for problem in PREFILL + DECODE:
        assert (len(problem.offsets), problem.offsets[-1]) == (problem.experts, problem.rows)
    for problem in PREFILL:
        rounded = replace(problem, weight_gradient=True).offsets
        assert all(end % 8 == 0 and abs(end - exact) <= 4 for end, exact in zip(rounded, problem.offsets, strict=True))
    (token,) = (problem for problem in DECODE if problem.one_token)
    assert token.input_bytes == 2 * (8 * 1536 * 2048 + 8 * 2048)


def test_a_result_left_from_the_warm_up_does_not_count():
    data, seen = Data(PROBLEM, CPU, input_sets=1), []

    def only_once(a, b, out):
        seen.append(out)
        return torch.mm(a, b, out=out) if len(seen) == 1 else out

    assert not measure([data.rival("lazy", only_once)], CPU, eager=False)[0].right


def failures(*sets, settings=CPU):
    jobs = [(benchmark, one) for benchmark in sets for one in benchmark.cases]
    return [result.failure for result in run_jobs(jobs, settings, {})]


def test_a_failing_case_does_not_stop_the_others():
    good, crash = case(PROBLEM), Case("crash", 0, lambda _: os._exit(1))
    wrong = case(PROBLEM, (lambda data: data.rival("Spoilt", spoil_corner, slack=1), with_cublas))
    found = failures(Set("mixed", "", [Case("raises", 0, lambda _: 1 / 0), good, crash, good, wrong]))
    assert found[:4] == ["ZeroDivisionError: division by zero", "", "the process crashed", ""]
    assert found[4].startswith("Spoilt's result is off by")

    found = failures(Set("doomed", "", [crash] * (MAX_LOST_WORKERS + 1)), Set("next", "", [good]))
    assert found[-2].startswith("not run")
    assert found[-1] == ""


def test_a_hung_case_is_given_up():
    hangs = Set("hangs", "", [Case("hangs", 0, lambda _: time.sleep(60))])
    assert failures(hangs, settings=replace(CPU, limit_s=0.1)) == ["hung for 0.1 s"]


def test_a_sets_environment_is_its_own():
    def tell(_settings):
        raise ValueError(os.environ.get("BENCH_PROBE"))

    probe = [Case("probe", 0, tell)]
    found = failures(Set("with", "", probe, environment={"BENCH_PROBE": "1"}), Set("without", "", probe))
    assert found == ["ValueError: 1", "ValueError: None"]


@pytest.mark.parametrize(
    ("input_bytes", "output_bytes", "count"),
    [(2**26, 2**25, 3), (2**22, 2**21, 48), (2**30, 2**20, 1), (4, 2, 128), (2**16, 2**29, 4)],
)
def test_rotation(input_bytes, output_bytes, count):
    assert input_set_count(input_bytes, output_bytes, Settings()) == count


def test_a_sets_figure_is_the_geometric_mean_of_median_ratios():
    def result(ours, theirs):
        return Result("set", "case", 0, "", [Timing("Plumb", ours, 8, 1, 0), Timing("peer", theirs, 8, 1, 0)])

    (line,) = means([result([1, 1, 9], [8, 8, 1]), result([2], [1])])
    assert line.split()[-3:] == ["2.000", "(min", "0.500)"]


@pytest.mark.parametrize("form", [form for form in formats.BYTES if form not in (None, "int4")])
def test_the_harness_and_plumb_agree_on_each_format(form):
    values = torch.randn(2, 130, 288, generator=torch.Generator().manual_seed(0)).bfloat16()
    encoded = formats.encode(values, form)
    assert torch.equal(formats.decode(encoded.mT), plumb.quantize(values, form).dequantize(torch.float32).mT)
    assert (formats.decode(encoded) - values).norm() / values.norm() < (0.03 if "fp8" in form else 0.13)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_harness_makes_int4_weights_that_need_no_rounding(dtype):
    values = torch.randn(2, 130, 256, generator=torch.Generator().manual_seed(0)).to(dtype)
    encoded = formats.encode(values, "int4")
    assert torch.equal(formats.decode(encoded.mT), encoded.dequantize(dtype).float().mT)
    assert (formats.decode(encoded) - values).norm() / values.float().norm() < 0.14


def test_a_wrong_block_scale_is_caught():
    data = quantized.Data(Problem(8, 256, 512), CPU, fp8.BLOCKS)
    assert measure([quantized.with_plumb(data)], CPU, eager=False)[0].right
    data.operands[1][1].scales[1, 3] *= 1.1
    assert not measure([quantized.with_plumb(data)], CPU, eager=False)[0].right


def test_scaled_mm_gets_the_strides_that_it_demands():
    a, b, scale_a, scale_b = quantized.scaled_mm_arguments(quantized.Data(Problem(64, 256, 512), CPU, fp8.BLOCKS), 0)
    assert [tensor.stride() for tensor in (a, b, scale_a, scale_b)] == [(512, 1), (1, 512), (1, 64), (1, 4)]
    assert (scale_a.shape, scale_b.shape) == ((64, 4), (4, 2))


@pytest.mark.parametrize(("major", "peer"), [(9, "cuBLAS"), (10, "BF16"), (12, "BF16")])
def test_block_scales_get_a_peer_that_the_gpu_has(monkeypatch, major, peer):
    data = quantized.Data(Problem(8, 256, 512), CPU, fp8.BLOCKS)
    monkeypatch.setattr(quantized, "with_16_bit_cublas", lambda _: with_cublas(Data(PROBLEM, CPU)))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (major, 0))
    data.settings = replace(CPU, device="cuda")
    assert quantized.with_cublaslt_on_hopper(data).name == peer


def test_a_wrong_gradient_of_the_layer_is_caught():
    data = layer.Data(layer.Layer(16, 64, 32), 96, True, CPU)
    outputs = [data.rival("peer", "grouped_mm", 1).call(number) for number in range(data.sets)]
    assert data.error(outputs) <= 1
    outputs[-1][-1][3] *= 1.2
    assert data.error(outputs) > 1
    outputs[-1][-1][3] = torch.nan
    assert not data.error(outputs) <= 1


def test_plumb_is_timed_though_a_peer_refuses():
    refused = case(PROBLEM, (with_plumb, lambda data: data.rival("peer", lambda *_, out: 1 / 0)))
    (result,) = run_jobs([(Set("set", "", [refused]), refused)], CPU, {})
    assert re.fullmatch(r"set 30x28x26: Plumb \S+ us; FAILED: a peer raised ZeroDivisionError.*", progress(result))


def test_a_target_is_met_only_by_all_of_its_cases():
    cases = [Case(name, 0, list) for name in "ab"]
    results = [
        Result("", name, 0, "", [Timing("", [us], 8, 1, 0) for us in (1, 2 * n)]) for n, name in enumerate("xab")
    ]
    assert Target("", 2.8, cases).verdict(results)[0].endswith("2.828 (target 2.8: met)")
    assert Target("", 2.8, cases, min).verdict(results)[0].endswith("2.000 (target 2.8: MISSED)")
    assert Target("", 1, cases).verdict(results[:2])[0].endswith("only 1 of 2 cases)")


def test_listing_the_sets_leaves_cuda_to_the_forked_workers():
    script = (
        "import torch; torch.cuda.is_available = lambda: exit('asked for CUDA');"
        "import bench.__main__, bench.sets; bench.sets.all_sets()"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
