"""Python's copy of the tables in plumb/core/format.hpp."""

from typing import get_args

import pytest

from plumb._base.formats import FORMATS, VALUE_TYPES, Format
from plumb._base.native import load_function
from plumb._ops.product import Activation

SPLIT_K = 3
HELD_IN = {
    "BF16": {"bfloat16"},
    "FP16": {"float16"},
    "FP32": {"float32"},
    "E4M3": {"float8_e4m3fn", "uint8"},
    "E5M2": {"float8_e5m2"},
    "E2M1": {"float4_e2m1fn_x2", "uint8"},
    "U4": {"uint8"},
    "E8M0": {"float8_e8m0fnu", "uint8"},
}


def table(name):
    return [list(row) for row in load_function("table")(name)]


def array_types(bits):
    return {name for place, row in enumerate(table("types")) if bits >> place & 1 for name in HELD_IN[row[0]]}


def test_both_have_the_same_formats():
    assert [row[0] for row in table("formats")[1:]] == list(FORMATS) == list(get_args(Format))


@pytest.mark.parametrize("format", FORMATS)
def test_each_field_agrees(format):
    rows, own = table("formats"), FORMATS[format]
    names = [row[0] for row in rows]
    _, _, codes, bits, block_rows, block_k, scales, has_global, tiled, partner = rows[names.index(format)]
    assert own._replace(data_types=set(own.data_types), scale_types=set(own.scale_types))._asdict() == {
        "code": names.index(format),
        "data_types": array_types(codes),
        "bits": bits,
        "rows": block_rows or None,
        "depth": block_k or None,
        "scale_types": array_types(scales),
        "may_have_global": has_global,
        "may_be_tiled": tiled,
        "partner": names[partner] if partner else None,
    }
    splits_k = any(one & other & 1 << own.code and groupings >> SPLIT_K & 1 for one, other, groupings in table("pairs"))
    assert own.restarts == (splits_k and block_k > 0)


def test_the_types_of_values_and_the_activations_agree():
    assert set(VALUE_TYPES) == {name for row in table("types") if row[2] for name in HELD_IN[row[0]]}
    assert list(get_args(Activation)) == [row[0] for row in table("activations")[1:]]
