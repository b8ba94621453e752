"""Pickles that earlier releases wrote, and the names that new ones hold."""

import pickle
import pickletools
import zipfile
from pathlib import Path

import pytest
import torch
from frameworks import NumPyArrays, TorchArrays
from numpy.testing import assert_allclose, assert_array_equal
from stored.make_quantized import OFFS, VALUES

import plumb

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("xp", [NumPyArrays(), TorchArrays("cpu")], ids=["pickle", "torch.save"])
def test_the_first_releases_pickles_open_whole(xp):
    if xp.name == "numpy":
        stored = pickle.loads((STORED / "quantized-0.1.0.pickle").read_bytes())
    else:
        with torch.serialization.safe_globals([plumb.Quantized]):
            stored = torch.load(STORED / "quantized-0.1.0.pt")
    fp32, split = xp.dtype(VALUES.dtype), stored["fp8_1x128"]
    assert_allclose(xp.get(stored["nvfp4"].dequantize(fp32)), VALUES[:, :32], rtol=1e-6)
    assert_array_equal(xp.get(stored["mxfp4"].dequantize(fp32)), VALUES[:, :32].T)
    assert_array_equal(xp.get(split.offs), OFFS)
    products = [part @ part.T for part in (VALUES[:, :20], VALUES[:, 20:])]
    assert_allclose(xp.get(plumb.grouped_mm(split, split.mT, xp.put(OFFS), out_dtype=fp32)), products, rtol=1e-6)


def test_the_first_releases_plan_opens_whole():
    plan = pickle.loads((STORED / "plan-0.1.0.pickle").read_bytes())
    assert plan == plumb.Plan("cpu", "blocked 192x256", "the operands are in host memory; threads: 1", 0, 2)


def test_a_pickled_layer_names_no_private_module(tmp_path):
    layer = plumb.nn.swap_linears(torch.nn.Linear(32, 2), format="nvfp4")
    torch.save((layer, layer.state_dict()), tmp_path / "saved.pt")
    with zipfile.ZipFile(tmp_path / "saved.pt") as file:
        named = {text for code, text, _ in pickletools.genops(file.read("saved/data.pkl")) if code.name == "GLOBAL"}
    assert {name for name in named if "plumb" in name} == {"plumb.nn Linear", "plumb.nn QuantizedWeight"}
