import json

import pytest
import torch

from bench.decode import models, step
from bench.decode.__main__ import main
from bench.decode.results import Measurement, Run

QUICK = ["--device", "cpu", "--backend", "eager", "--batches", "2", "--context", "20", "--samples", "1", "--depth", "2"]


def test_a_run_is_stored_and_drawn(tmp_path, capsys):
    path, picture = tmp_path / "run.json", tmp_path / "run.svg"
    with torch._dynamo.config.patch(error_on_recompile=True):  # One layer's code serves all.
        assert main([*QUICK, "--models", "tiny", "--formats", "transformers", "nvfp4", "--json", str(path)]) == 0
    stock, ours = json.loads(path.read_text())["measurements"]
    assert max(stock["error"], ours["error"]) < 0.01
    assert ours["weight_bytes"] < stock["weight_bytes"] / 2
    assert main(["--load", str(path), "--plot", str(picture)]) == 0
    assert "tiny, nvfp4" in picture.read_text()
    assert capsys.readouterr().out.count("| tiny | nvfp4 | 2 |") == 2


def test_wrong_logits_fail_the_run(monkeypatch, capsys):
    monkeypatch.setattr(step, "_run_layer", lambda layer, hidden, *_: -hidden)
    assert main([*QUICK, "--models", "tiny-experts", "--formats", "int4", "--depth", "1"]) == 1
    assert "FAILED: the logits differ" in capsys.readouterr().err


def test_the_rival_is_the_fastest_of_transformers_that_ran():
    stock = [Measurement("m", "transformers", 1, name, [ms]) for name, ms in (("a", 3), ("b", 2), ("c", 4), ("d", 1))]
    stock[-1].failure = "wrong"
    ours = Measurement("m", "int4", 1, None, [1])
    assert Run({}, [*stock, ours]).pairs() == [(ours, stock[1])]


@pytest.mark.parametrize(("name", "billions"), [("qwen3-8b", 8.19), ("qwen3-30b", 30.53)])
def test_the_models_have_their_published_sizes(name, billions):
    assert models.build(name, "transformers", None, "meta").num_parameters() / 1e9 == pytest.approx(billions, abs=0.005)
