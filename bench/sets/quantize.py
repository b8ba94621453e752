"""The quantise kernels, as a share of copy bandwidth."""

import math
from collections.abc import Sequence

import torch

import plumb
from bench.formats import BYTES, Format, decode, encode
from bench.model import Case, Rival, Set, Settings
from bench.report import Target, with_targets
from bench.streaming import copy_of
from bench.timing import input_set_count

ROWS, K = 16384, 7168  # The activations of DeepSeek-V3's experts, in the set moe.
FORMATS: tuple[Format, ...] = ("fp8_1x128", "fp8_128x128", "fp8_row", "fp8_tensor", "nvfp4", "mxfp4")


def case(
    form: Format,
    note: str = "",
    *,
    transposing: bool = False,
    calibrated: bool = False,
    dtype: torch.dtype = torch.bfloat16,
    rows: int = ROWS,
) -> Case:
    # A scale for the whole tensor must be found before any code can be written.
    reads = 2 if form == "fp8_tensor" or (form == "nvfp4" and not calibrated) else 1

    def build(settings: Settings) -> list[Rival]:
        m, k = (136, 160) if settings.smoke else (rows, K)
        input_bytes, output_bytes = m * k * dtype.itemsize, int(m * k * BYTES[form])
        sets = input_set_count(input_bytes, output_bytes, settings)
        drawn = torch.randn(sets, m * k, dtype=dtype, device=settings.device)
        inputs = [x.view(k, m).mT if transposing else x.view(m, k) for x in drawn]
        expected = [encode(x.contiguous(), form) for x in inputs]

        def call(number: int) -> plumb.Quantized:
            given = expected[number].global_scale if calibrated else None
            return plumb.quantize(inputs[number], form, global_scale=given)

        def error(outputs: Sequence[plumb.Quantized]) -> float:
            same = all(torch.equal(decode(got), decode(want)) for got, want in zip(outputs, expected, strict=True))
            return 0 if same else math.inf

        ours = Rival("Plumb", call, sets, error, tensors=lambda result: (result.data, result.scales))
        return [ours, copy_of(reads * input_bytes + output_bytes, settings)]

    words = (form, "T" * transposing, "given" * calibrated, "2 reads" * (reads == 2), note)
    return Case(" ".join(filter(None, words)), 0, build, "transposing" if transposing else "straight")


CASES = [
    *(case(form) for form in FORMATS),
    case("nvfp4", calibrated=True),
    case("fp8_1x128", "from FP32", dtype=torch.float32),
    case("fp8_1x128", "4096 rows", rows=4096),
    *(case(form, transposing=True) for form in FORMATS),
]

SETS = [
    Set(
        "quantize",
        f"plumb.quantize of {ROWS} x {K} in BF16, straight and transposing (T)",
        CASES,
        with_targets(Target("worst in FP8", 0.85, [case for case in CASES if case.name.startswith("fp8")], min)),
    )
]
