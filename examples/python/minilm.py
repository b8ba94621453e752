"""Runs two projections of all-MiniLM-L6-v2 through plumb.matmul in BF16, and compares them with PyTorch.

They are the first feed-forward layer, with its biases, GELU and residual fused in, and the vocabulary matrix, whose
30522 rows are no multiple of 8. Runs on the GPU if there is one.
"""

import argparse
import sys
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn import functional

import plumb

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TENSORS = {
    "vocabulary": "embeddings.word_embeddings.weight",
    "up": "encoder.layer.0.intermediate.dense.weight",
    "up_bias": "encoder.layer.0.intermediate.dense.bias",
    "down": "encoder.layer.0.output.dense.weight",
    "down_bias": "encoder.layer.0.output.dense.bias",
}
NO_MODEL = 3  # The exit status when the weights cannot be had.


def load_weights(path: Path | str | None, device: str) -> dict[str, Tensor]:
    if path is None:
        from huggingface_hub import hf_hub_download

        path = hf_hub_download(MODEL, "model.safetensors")
    with safe_open(path, "pt") as file:
        return {name: file.get_tensor(key).to(device, torch.bfloat16) for name, key in TENSORS.items()}


def agrees(title: str, result: Tensor, reference: Tensor) -> bool:
    """Each element may be off by one rounding to the result's type, and by a little from the order of summation."""
    error = (result - reference).abs()
    bound = torch.finfo(result.dtype).eps * reference.abs() + 1e-3 * reference.std()
    within = bool((error <= bound).all())
    print(f"{title:<28}{list(result.shape)!s:<17} largest error {error.max():.1e}: {'agrees' if within else 'DIFFERS'}")
    return within


def compare(weights: dict[str, Tensor]) -> bool:
    vocabulary, up, up_bias, down, down_bias = (weights[name] for name in TENSORS)
    tokens = torch.randint(len(vocabulary), (3, 43), generator=torch.Generator().manual_seed(0))
    x = functional.layer_norm(vocabulary[tokens], vocabulary.shape[1:])

    hidden = plumb.matmul(x, up.T, bias=up_bias, activation="gelu")
    y = plumb.matmul(hidden, down.T, bias=down_bias, c=x, beta=1)
    logits = plumb.matmul(y, vocabulary.T, out_dtype=torch.float32)

    plan = plumb.explain(y, vocabulary.T, out_dtype=torch.float32)
    print(f"{MODEL} on the {plan.backend} back end; the logits use {plan.kernel}")
    # PyTorch gets each step's own inputs, and works in FP32.
    expected_hidden = functional.gelu(functional.linear(x.float(), up.float(), up_bias.float()))
    expected_y = functional.linear(hidden.float(), down.float(), down_bias.float()) + x
    expected_logits = functional.linear(y.float(), vocabulary.float())
    verdicts = [
        agrees("up, bias and GELU", hidden, expected_hidden),
        agrees("down, bias and residual", y, expected_y),
        agrees("vocabulary", logits, expected_logits),
    ]
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", nargs="?", type=Path, help="a safetensors file (default: download the model, 91 MB)")
    args = parser.parse_args()
    try:
        weights = load_weights(args.weights, "cuda" if torch.cuda.is_available() else "cpu")
    except (OSError, SafetensorError) as error:
        print(f"cannot load {args.weights or MODEL}: {error}", file=sys.stderr)
        return NO_MODEL
    return 0 if compare(weights) else 1


if __name__ == "__main__":
    sys.exit(main())
