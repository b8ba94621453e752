"""Quantises a language model's linear layers, runs them through Plumb, and prints its perplexity on a short text.

The embeddings and the output projection stay as they are, as in published checkpoints. Runs on the GPU if there is one.
"""

import argparse
import copy
import math
import sys
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel
from transformers.pytorch_utils import Conv1D

import plumb

Format = Literal["fp8_1x128", "fp8_128x128", "nvfp4", "mxfp4"]

MODEL = "openai-community/gpt2"
NO_MODEL = 3  # The exit status when the weights cannot be had.
# The formats of the weights, and of the activations if they are not BF16.
RECIPES: dict[str, tuple[Format, Format | None]] = {
    "FP8 weights and activations": ("fp8_128x128", "fp8_1x128"),
    "NVFP4 weights": ("nvfp4", None),
    "MXFP4 weights": ("mxfp4", None),
    "NVFP4 weights and activations": ("nvfp4", "nvfp4"),
}
# Abraham Lincoln's Gettysburg Address, of 1863, which is in the public domain.
TEXT = (
    "Four score and seven years ago our fathers brought forth on this continent, a new nation, conceived in Liberty, "
    "and dedicated to the proposition that all men are created equal. Now we are engaged in a great civil war, testing "
    "whether that nation, or any nation so conceived and so dedicated, can long endure. We are met on a great "
    "battle-field of that war. We have come to dedicate a portion of that field, as a final resting place for those "
    "who here gave their lives that that nation might live. It is altogether fitting and proper that we should do "
    "this. But, in a larger sense, we can not dedicate -- we can not consecrate -- we can not hallow -- this ground. "
    "The brave men, living and dead, who struggled here, have consecrated it, far above our poor power to add or "
    "detract. The world will little note, nor long remember what we say here, but it can never forget what they did "
    "here. It is for us the living, rather, to be dedicated here to the unfinished work which they who fought here "
    "have thus far so nobly advanced. It is rather for us to be here dedicated to the great task remaining before us "
    "-- that from these honored dead we take increased devotion to that cause for which they gave the last full "
    "measure of devotion -- that we here highly resolve that these dead shall not have died in vain -- that this "
    "nation, under God, shall have a new birth of freedom -- and that government of the people, by the people, for "
    "the people, shall not perish from the earth."
)


class QuantizedLinear(nn.Module):
    def __init__(self, layer: nn.Linear | Conv1D, weights: Format, activations: Format | None) -> None:
        super().__init__()
        weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight  # GPT-2 stores [K, N].
        self.weight = plumb.quantize(weight.detach(), weights)
        self.bias = layer.bias
        self.activations = activations

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2).bfloat16()
        operand = plumb.quantize(rows, self.activations) if self.activations else rows
        y: Tensor = plumb.matmul(operand, self.weight.mT, bias=self.bias, out_dtype=torch.float32)
        return y.view(*x.shape[:-1], -1)


def quantized(model: PreTrainedModel, weights: Format, activations: Format | None) -> PreTrainedModel:
    model = copy.deepcopy(model)
    for name, layer in list(model.named_modules()):
        if isinstance(layer, (nn.Linear, Conv1D)) and layer is not model.get_output_embeddings():
            model.set_submodule(name, QuantizedLinear(layer, weights, activations))
    return model


@torch.no_grad()
def perplexity(model: PreTrainedModel, tokens: Tensor) -> float:
    logits = model(tokens[None]).logits[0]
    return math.exp(nn.functional.cross_entropy(logits[:-1], tokens[1:]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=MODEL, help="a folder, or a name on the hub (default: %(default)s)")
    parser.add_argument("--text", type=Path, help="a UTF-8 file (default: the Gettysburg Address)")
    args = parser.parse_args()
    try:
        text = args.text.read_text(encoding="utf-8-sig") if args.text else TEXT
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {args.text}: {error}")
    try:
        tokenizer = AutoTokenizer.from_pretrained(args.model)
        model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    except (OSError, ValueError) as error:
        print(f"cannot load {args.model}: {error}", file=sys.stderr)
        return NO_MODEL
    device = "cuda" if torch.cuda.is_available() else "cpu"
    nn.Module.to(model, device)
    tokens = torch.tensor(tokenizer(text).input_ids, device=device)
    if not 2 <= len(tokens) <= model.config.max_position_embeddings:
        parser.error(f"the text has {len(tokens)} tokens; it must have 2 to {model.config.max_position_embeddings}")

    print(f"Perplexity of {args.model} on {len(tokens)} tokens, on the {device} back end")
    print(f"{'Unquantised, in FP32':<32}{perplexity(model, tokens):8.2f}", flush=True)
    for title, recipe in RECIPES.items():
        print(f"{title:<32}{perplexity(quantized(model, *recipe), tokens):8.2f}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
