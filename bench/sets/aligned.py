"""Plain products on which cuBLAS is at its best."""

from dataclasses import replace
from functools import partial

import torch

from bench.dense import LAYOUTS, Problem, case, with_plumb
from bench.model import Set

CUBE = Problem(4096, 4096, 4096)
LARGE = [
    Problem(2048, 2048, 2048),
    CUBE,
    Problem(8192, 8192, 8192),
    Problem(8192, 6144, 4096),
    Problem(8192, 28672, 4096),
    Problem(8192, 4096, 14336),
]
SKINNY = [
    Problem(1, 6144, 4096),
    Problem(16, 4096, 14336),
    Problem(16, 28672, 4096),
    Problem(128, 4096, 14336),
    Problem(512, 4096, 4096),
    Problem(1024, 1024, 1024),
    Problem(256, 256, 65536),
]
INVARIANT = (partial(with_plumb, name="invariant", batch_invariant=True), partial(with_plumb, name="default"))

SETS = [
    Set("large", "compute-bound BF16", [case(problem) for problem in LARGE]),
    Set(
        "layouts",
        "the large shapes in the other three operand layouts",
        [case(replace(problem, layout=layout), group=layout) for layout in LAYOUTS[1:] for problem in LARGE],
    ),
    Set(
        "skinny",
        "memory-bound and small BF16",
        [*(case(problem, group="aligned") for problem in SKINNY), case(Problem(16, 4096, 14337), group="odd")],
    ),
    Set(
        "fp32",
        "true FP32, and TF32",
        [
            case(replace(CUBE, dtype=torch.float32), note="FP32"),
            case(replace(CUBE, dtype=torch.float32, tf32=True), note="TF32"),
        ],
    ),
    Set("portable", "the mma.sync kernel, forced", [case(CUBE)], environment={"PLUMB_FORCE_PORTABLE": "1"}),
    Set(
        "invariant",
        "batch_invariant=True beside Plumb's default",
        [
            case(problem, INVARIANT, group=group)
            for group, problems in (("large", LARGE), ("skinny", SKINNY))
            for problem in problems
        ],
    ),
]
