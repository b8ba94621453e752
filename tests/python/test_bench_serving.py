"""The comparison with serving kernels, on the CPU and without the rivals' packages."""

import json
import os
import struct
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from bench.model import Settings
from bench.results import Result, Run, Timing
from bench.serving import dense, layer, pack, score, sonic, training
from bench.serving.__main__ import main
from bench.serving.points import CLASSES, all_points, warm_up_tasks
from bench.serving.problems import MODELS, PROJECTIONS, SONIC_MOE, Model
from bench.serving.race import Entry, Point, absent, checked, race, row_error
from bench.serving.rivals import pytorch, vllm_dense, vllm_files, vllm_moe, vllm_parts
from bench.serving.workers import run_points, warm_up

CPU = Settings(replays=1, pause_ms=0, smoke=True, device="cpu")
ONES = torch.ones(2, 32)
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def result(case, ours, **theirs):
    rivals = [
        absent(name, "not installed") if us is None else Timing(name, [us], 8, 1, 0) for name, us in theirs.items()
    ]
    return Result("layer-bf16", case, 0, "", [Timing("Plumb", [ours], 8, 1, 0), *rivals])


def test_a_score_is_the_geometric_mean_over_each_points_best_rival():
    found = score.score([result("a", 1, x=8, y=20), result("b", 4, x=9, y=2)])
    assert found.mean == pytest.approx(2)
    assert str(found).endswith("mean 2.00, worst 0.50 (b)")


def test_a_score_names_the_rivals_that_it_lacks():
    assert str(score.score([result("a", 1, x=2, y=None), result("b", 1, x=2, y=3)])).endswith("(a); WITHOUT y")


@pytest.mark.parametrize(
    "gap",
    [result("b", 1, x=None), replace(result("b", 1, x=2), failure="wrong"), Result("", "b", 0, failure="not reached")],
    ids=["no rival", "Plumb failed", "not reached"],
)
def test_one_point_without_a_ratio_leaves_its_class_without_a_score(gap):
    found = score.score([result("a", 1, x=2), gap])
    assert found.mean is None
    assert str(found).startswith("no score: 1 of 2 points")


def test_memory_is_scored_beside_the_leanest_rival():
    point = result("a", 1, x=1, y=9)
    for timing, peak in zip(point.timings, (4, 8, 2), strict=True):
        timing.peak_bytes = peak
    assert score.score([point], score.memory).mean == pytest.approx(0.5)


def test_the_backward_rate_is_that_of_both_passes_less_the_forward():
    shape = SONIC_MOE[0]
    flops = 6 * 40960 * 8 * 768 * 256
    forward_us, backward_us = flops / 336e6, 2 * flops / 364e6
    times = [Timing("", [us], 1, 1, 0) for us in (forward_us / 2, forward_us / 2 + 2 * backward_us)]
    point = Result("sonic", shape.model.name, shape.model.flops(shape.tokens), "", times)
    assert (score.sonic_forward(point), score.sonic_backward(point)) == pytest.approx((2, 0.5))


def test_every_class_has_all_of_its_points_and_every_compiler_is_warmed():
    points = all_points(MODELS, PROJECTIONS)
    assert [sum(point.kind == kind for point in points) for kind in CLASSES] == [16, 10, 16, 16, 6, 35, 35, 35, 12]
    warmed = [(point.kind, point.name, *point.entries) for task in warm_up_tasks(points) for point in task]
    compiling = [(point.kind, point.name, entry) for point in points for entry in point.entries if entry.compiles]
    assert len(warmed) == len(compiling)
    assert set(warmed) == set(compiling)


def entry(name, call=ONES.clone):
    return Entry(name, lambda _: checked([call], lambda: ONES, 0.02))


def point(*entries, name="p"):
    return Point("layer-bf16", name, "subject", 1, 0, lambda _: None, entries)


def test_a_rival_that_is_missing_or_wrong_is_absent_and_never_timed():
    calls = []

    def wrong():
        calls.append(1)
        return 1.1 * ONES

    entries = entry("Plumb"), Entry("missing", lambda _: __import__("no_such_rival")), entry("wrong", wrong), entry("x")
    found = race(point(*entries), replace(CPU, replays=9), {}, lambda _: None)
    assert not found.failure
    assert [len(timing.samples_us) for timing in found.timings] == [9, 0, 0, 9]
    assert len(calls) < 9
    text = score.report(Run({"smoke": False}, {}, [found]))
    assert "missing is absent at 1 of 1 points: ModuleNotFoundError: No module named 'no_such_rival'" in text
    assert "wrong is absent at 1 of 1 points: its result is off by 5 times the bound" in text


def test_a_result_that_goes_wrong_while_it_is_timed_fails_the_point():
    factors = iter([1, 1, 1, torch.nan])
    found = race(point(entry("Plumb", lambda: next(factors) * ONES), entry("x")), CPU, {}, lambda _: None)
    assert found.failure == "Plumb: its result is not finite or not written"


def test_one_wrong_row_is_enough():
    want = torch.ones(1000, 32)
    got = want.clone()
    got[-1] *= 1.5
    assert row_error(got, want) == pytest.approx(0.5)


def test_a_rival_that_crashes_or_hangs_costs_only_its_own_entries():
    entries = entry("Plumb"), entry("crashes", lambda: os._exit(1)), entry("hangs", lambda: time.sleep(60)), entry("x")
    points = [point(*entries, name=name) for name in "ab"]
    results = list(run_points(points, replace(CPU, limit_s=1), time.monotonic() + 60, {}))
    reasons = ["", "it crashed at a", "it hung for 1 s at a", ""]
    assert [[timing.reason for timing in one.timings] for one in results] == [reasons] * 2
    assert score.score(results).mean


def test_the_deadline_ends_the_warm_up_and_the_run(tmp_path):
    quick, slow = point(entry("x", (tmp_path / "called").touch)), point(entry("Plumb", lambda: time.sleep(60)))
    assert warm_up([[quick]], CPU, 2, time.monotonic() + 60) == 0
    assert (tmp_path / "called").exists()
    start = time.monotonic()
    assert warm_up([[slow]] * 3, CPU, 2, start + 0.1) == 3
    assert list(run_points([slow], CPU, time.monotonic() + 0.1, {})) == []
    assert time.monotonic() < start + 30


def test_a_smoke_run_checks_plumb_in_every_class_and_is_scored_without_torch(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    only = [f"--only={text}" for text in ("T=512", "16x4096x4096", "T=40960 H=768 I=256")]
    assert main(["--smoke", "--warm-up-s=0", f"--json={tmp_path / 'run.json'}", *only]) == 0
    printed = capsys.readouterr().out
    run = Run.load(tmp_path / "run.json")
    assert set(run.by_set()) == set(CLASSES)
    assert all(one.timings[0].right for one in run.results)
    assert "layer-w4a8 speed    no score: 0 of 3 points could be compared; WITHOUT Humming" in printed
    assert score.score(run.by_set()["dense-nvfp4"]).absent == ["Humming", "Marlin"]
    assert score.score(run.by_set()["training"]).absent == ["Liger"]

    script = "import sys; sys.modules['torch'] = None; from bench.serving.score import main; main()"
    command = [sys.executable, "-c", script, tmp_path / "run.json"]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True) == printed


def error_of(rival):
    return rival.error([rival.call(number) for number in range(rival.input_sets)])


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_the_layers_reference_notices_another_routing(model):
    torch.manual_seed(0)
    batch = layer.Batch(model, 1, 0, CPU)
    assert len(torch.cat(batch.ids).unique()) == batch.model.experts
    rival = layer.with_plumb(batch, "mxfp4", fp8_rows=True)
    assert error_of(rival) <= 1
    assert rival.error([rival.call(1)]) > 1


def test_the_dense_reference_notices_another_format():
    torch.manual_seed(0)
    rows = dense.Rows(PROJECTIONS[0], 4, CPU)
    int4, nvfp4 = (dense.with_plumb(rows, form) for form in ("int4", "nvfp4"))
    assert error_of(int4) <= 1 < int4.error([nvfp4.call(0)])


@pytest.mark.parametrize(
    "build",
    [
        lambda: training.with_plumb(training.Step(MODELS[0], 12, CPU)),
        lambda: pytorch.compiled(training.Step(MODELS[0], 12, CPU)),
        lambda: sonic.both(sonic.Step(SONIC_MOE[0], CPU)),
    ],
    ids=["Plumb", "PyTorch", "with the router"],
)
def test_the_result_and_every_gradient_are_checked(build):
    torch.manual_seed(0)
    rival = build()
    outputs = rival.call(0)
    assert len(outputs) == 5
    assert rival.error([outputs]) <= 1
    for spoilt in outputs:
        assert rival.error([[1.1 * one if one is spoilt else one for one in outputs]]) > 1


def test_marlins_first_word_holds_the_first_lanes_fragment():
    rows, columns = torch.meshgrid(torch.arange(64), torch.arange(16), indexing="ij")
    for places, expected in ((rows % 16, 0x88008800), (columns, 0x91918080)):
        codes = places.byte()
        assert vllm_dense.marlin_order(codes[:, ::2] | codes[:, 1::2] << 4)[0, 0].item() % 2**32 == expected


def test_tuned_tiles_come_from_the_nearest_table_at_as_many_tokens_for_each_expert(tmp_path, monkeypatch):
    h200, h100 = vllm_files.TUNED_DEVICES
    for name in (f"128,N=768,device_name={h100}", f"128,N=768,device_name={h200}", f"128,N=2880,device_name={h100}"):
        table = {"triton_version": "3"} | {str(rows): [name, rows] for rows in (1, 16, 64)}
        (tmp_path / f"E={name}.json").write_text(json.dumps(table))
    monkeypatch.setattr(vllm_parts, "path", lambda _: tmp_path)
    assert vllm_moe.tuned_tiles(MODELS[0], 16, False) == [f"128,N=768,device_name={h200}", 16]
    assert vllm_moe.tuned_tiles(Model("", 32, 4, 64, 2048), 16, False) == [f"128,N=2880,device_name={h100}", 64]


def test_packing_keeps_hoppers_code_and_small_images():
    def image(kind, architecture, code):
        return struct.pack("<HHIQ12xI", kind, 0, 32, len(code), architecture) + code

    big = pack.SMALL_IMAGE_BYTES
    images = image(2, 80, b"a" * big) + image(2, 90, b"b" * big) + image(1, 90, b"c" * big) + image(1, 80, b"d" * 8)
    section = (struct.pack("<IHHQ", pack.FATBIN_MAGIC, 1, 16, len(images)) + images + bytes(8)) * 2
    assert [section[place] for place in pack.foreign_images(section)] == [b"a" * big, b"c" * big] * 2


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        (main, ["dense"], "there is no class 'dense'"),
        (main, ["--model=8,2,256"], "must be E,k,H,I"),
        (main, ["--model=2,8,256,256"], "k must be at most E"),
        (main, ["--shape=256,100"], "K must be a multiple of 128"),
        (main, ["layer-fp8", "--model=8,2,96,96"], "multiples of 128"),
        (main, ["--only=nothing"], "no point's name holds 'nothing'"),
        (main, ["--deadline-s=nan"], "--deadline-s"),
        (main, ["--warm-up-s=0"], "there is no CUDA device"),
        (score.main, [__file__], "cannot read"),
        (pack.main, [str(Path(__file__).parent), "rivals.tar.xz"], "lacks vllm=="),
    ],
)
def test_bad_input_is_refused_with_its_cause(command, arguments, message, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="2"):
        command(arguments)
    assert message in capsys.readouterr().err
