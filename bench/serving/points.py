"""The classes of work, who enters each, and their points."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from bench.formats import BLOCK_K
from bench.serving import dense, layer, sonic, training
from bench.serving.problems import (
    ROWS,
    SKEW,
    SKEWED_TOKENS,
    SONIC_MOE,
    TOKENS,
    TRAINING_TOKENS,
    Model,
    Projection,
)
from bench.serving.race import Entry, Point
from bench.serving.rivals import gemlite, humming, liger, pytorch, triton_moe, vllm_dense, vllm_moe

FP8_BLOCK = BLOCK_K["fp8_128x128"]
TORCH_INT4_MOST_ROWS = 128  # Its time grows with each row.

Compiling = partial(Entry, compiles=True)
CUBLAS = Entry("cuBLAS BF16", pytorch.cublas)
TORCH_INT4 = Entry("torch INT4", pytorch.int4)
COMPILED = Compiling("torch.compile", pytorch.compiled)

LAYER = {
    "layer-bf16": (
        Entry("Plumb", partial(layer.with_plumb, form=None)),
        Compiling("vLLM", partial(vllm_moe.experts, form=None, tuned=False)),
        Compiling("vLLM tuned", partial(vllm_moe.experts, form=None, tuned=True)),
        Compiling("triton_kernels", partial(triton_moe.experts, form=None)),
    ),
    "layer-fp8": (
        Entry("Plumb", partial(layer.with_plumb, form="fp8_128x128")),
        Compiling("vLLM", partial(vllm_moe.experts, form="fp8_128x128", tuned=False)),
        Compiling("vLLM tuned", partial(vllm_moe.experts, form="fp8_128x128", tuned=True)),
        Compiling("Humming", partial(humming.experts, form="fp8_128x128", inputs="fp8_1x128")),
    ),
    "layer-mxfp4": (
        Entry("Plumb", partial(layer.with_plumb, form="mxfp4")),
        Compiling("triton_kernels", partial(triton_moe.experts, form="mxfp4")),
        Compiling("Humming", partial(humming.experts, form="mxfp4")),
    ),
    "layer-w4a8": (
        Entry("Plumb", partial(layer.with_plumb, form="mxfp4", fp8_rows=True)),
        Compiling("Humming", partial(humming.experts, form="mxfp4", inputs="fp8_row")),
    ),
}
TRAINING = (Entry("Plumb", training.with_plumb), COMPILED, Compiling("Liger", liger.training))
DENSE = {
    "dense-nvfp4": (
        Entry("Plumb", partial(dense.with_plumb, form="nvfp4")),
        CUBLAS,
        Compiling("Humming", partial(humming.dense, form="nvfp4")),
        Entry("Marlin", partial(vllm_dense.marlin, form="nvfp4")),
    ),
    "dense-int4": (
        Entry("Plumb", partial(dense.with_plumb, form="int4")),
        CUBLAS,
        Compiling("Humming", partial(humming.dense, form="int4")),
        Entry("Marlin", partial(vllm_dense.marlin, form="int4")),
        Entry("Machete", vllm_dense.machete),
        Compiling("GemLite", gemlite.dense),
        TORCH_INT4,
    ),
    "dense-w4a8": (
        Entry("Plumb", partial(dense.with_plumb, form="mxfp4", fp8_rows=True)),
        Compiling("Humming", partial(humming.dense, form="mxfp4", inputs="fp8_row")),
        Entry("CUTLASS INT4", vllm_dense.cutlass_w4a8),
    ),
}
SONIC = (Entry("Plumb forward", sonic.forward), Entry("Plumb both", sonic.both))
CLASSES = (*LAYER, "training", *DENSE, "sonic")


def _forward_points(model: Model) -> Iterator[Point]:
    batches = [(tokens, 0.0) for tokens in TOKENS] + [(tokens, SKEW) for tokens in SKEWED_TOKENS.get(model, ())]
    for kind, entries in LAYER.items():
        if kind == "layer-fp8" and (model.hidden % FP8_BLOCK or model.intermediate % FP8_BLOCK):
            continue
        for tokens, skew in batches:
            name = f"{model.name} T={tokens}{' skewed' if skew else ''}"
            data = partial(layer.Batch, model, tokens, skew)
            yield Point(kind, name, model.name, tokens, model.flops(tokens), data, entries)


def _training_points(model: Model) -> Iterator[Point]:
    for tokens in TRAINING_TOKENS:
        data = partial(training.Step, replace(model, oss_gate=False), tokens)  # Liger has SwiGLU alone.
        yield Point("training", f"{model.name} T={tokens}", model.name, tokens, 3 * model.flops(tokens), data, TRAINING)


def _dense_points(shape: Projection) -> Iterator[Point]:
    subject = f"{shape.n}x{shape.k}"
    for kind, entries in DENSE.items():
        for m in ROWS:
            entered = [entry for entry in entries if entry is not TORCH_INT4 or m <= TORCH_INT4_MOST_ROWS]
            data = partial(dense.Rows, shape, m)
            yield Point(kind, f"{m}x{subject}", subject, m, 2 * m * shape.n * shape.k, data, entered)


def _sonic_points() -> Iterator[Point]:
    for shape in SONIC_MOE:
        name, flops = shape.model.name, shape.model.flops(shape.tokens)
        yield Point("sonic", name, name, shape.tokens, flops, partial(sonic.Step, shape), SONIC, sonic.sustained)


def all_points(models: Sequence[Model], shapes: Sequence[Projection]) -> list[Point]:
    """Those of one subject are adjacent, so that its weights are made once."""
    layers = [point for model in models for point in (*_forward_points(model), *_training_points(model))]
    return [*layers, *(point for shape in shapes for point in _dense_points(shape)), *_sonic_points()]


def warm_up_tasks(points: Sequence[Point]) -> list[list[Point]]:
    """Each task has one entry, at points that share its kernels. Those that take longest to compile come first."""
    tasks: dict[tuple[str, ...], list[Point]] = {}
    for point in sorted(points, key=lambda point: point.kind != "training"):
        for entry in point.entries:
            if entry.compiles:
                key = (point.kind, entry.name, point.name if entry is COMPILED else point.subject)
                tasks.setdefault(key, []).append(replace(point, entries=[entry]))
    return list(tasks.values())
