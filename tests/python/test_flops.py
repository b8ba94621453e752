"""PyTorch's FLOP counter."""

import subprocess
import sys

import pytest
import torch
from moe_cases import Case
from torch.utils.flop_counter import FlopCounterMode

import plumb.nn


def flops(function):
    with FlopCounterMode(display=False) as counter:
        function()
    return counter.get_total_flops()


@pytest.mark.parametrize(("format", "products"), [(None, 3), ("fp8_row", 2), ("nvfp4", 2)])
def test_both_passes_of_a_layer(format, products):
    layer, x = plumb.nn.swap_linears(torch.nn.Linear(64, 32), format=format), torch.ones(16, 64, requires_grad=True)
    assert flops(lambda: layer(x).sum().backward()) == products * 2 * 16 * 64 * 32


@pytest.mark.parametrize(("a", "b"), [((3, 5), (5, 7)), ((2, 1, 3, 5), (4, 5, 7)), ((2, 3, 5), (5, 7))])
def test_a_dense_product_counts_as_pytorchs(a, b):
    a, b = torch.ones(a), torch.ones(b)
    assert flops(lambda: plumb.matmul(a, b)) == flops(lambda: a @ b) > 0


@pytest.mark.parametrize(("a", "b"), [((6, 6), (2, 6, 6)), ((2, 6, 6), (6, 6)), ((6, 6), (6, 6))])
def test_groups_share_the_dimension_that_they_split(a, b):
    assert flops(lambda: plumb.grouped_mm(torch.ones(a), torch.ones(b), torch.tensor([2, 6]))) == 2 * 6**3


def test_a_layer_of_experts():
    arrays = Case(tokens=7, top_k=2, hidden=64, inner=32).draw("cpu")
    forward = 2 * 7 * 2 * 3 * 64 * 32
    quantised = {name: plumb.quantize(arrays[name], "nvfp4") for name in ("gate_up", "down")}
    assert flops(lambda: plumb.moe(**arrays | quantised)) == forward
    for name, passes in (("x", 2), ("gate_up", 2 + 2 / 3), ("down", 3)):
        arrays[name].requires_grad_()
        assert flops(lambda: plumb.moe(**arrays).sum().backward()) == round(passes * forward)


def test_counting_may_be_the_first_use():
    program = """
import plumb, torch
from torch.utils.flop_counter import FlopCounterMode
with FlopCounterMode(display=False) as counter:
    plumb.matmul(torch.ones(2, 3), torch.ones(3, 4))
assert counter.get_total_flops() == 48
"""
    subprocess.run([sys.executable, "-c", program], check=True)
