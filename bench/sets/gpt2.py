"""A whole training step of GPT-2 small, whose vocabulary of 50257 leaves the logits' rows unaligned."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

import plumb
from bench.model import Case, Rival, Set, Settings

BATCH, LENGTH = 8, 1024
LOSS_TOLERANCE, GRADIENT_TOLERANCE = 2**-9, 2**-4


def steps(settings: Settings) -> list[Rival]:
    """Both rivals train one model, and differ in its output projection alone."""
    # Imported here because it takes seconds, and the other sets do without it.
    from transformers import GPT2Config, GPT2LMHeadModel

    from plumb.nn import Linear

    config = GPT2Config(resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, use_cache=False)
    if settings.smoke:
        config.update({"n_layer": 1, "n_embd": 48, "vocab_size": 257})
    with torch.device(settings.device):
        model = GPT2LMHeadModel(config).train()
        tokens = torch.randint(config.vocab_size, (2, 16) if settings.smoke else (BATCH, LENGTH))
    model.loss_type = "ForCausalLM"
    theirs = model.lm_head
    ours = Linear(config.n_embd, config.vocab_size, bias=False, device="meta")
    ours.weight = theirs.weight
    # At a rate of zero every step does all its work, and gives the same result.
    optimizer = torch.optim.AdamW(model.parameters(), lr=0, fused=True)

    def step(head: nn.Linear, autocast: bool = True) -> tuple[Tensor, Tensor]:
        model.lm_head = head
        with torch.autocast(settings.device, torch.bfloat16, enabled=autocast):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        gradient = head.weight.grad
        assert gradient is not None
        optimizer.zero_grad()
        return loss.detach(), gradient

    torch.backends.cuda.matmul.allow_tf32 = False
    want_loss, want_gradient = step(theirs, autocast=False)

    def error(outputs: Sequence[tuple[Tensor, Tensor]]) -> float:
        """The weight is the embedding too, so its gradient has passed through both of the projection's gradients."""
        ((loss, gradient),) = outputs
        loss_error = (loss - want_loss).abs() / want_loss / LOSS_TOLERANCE
        return float(loss_error.maximum((gradient - want_gradient).norm() / want_gradient.norm() / GRADIENT_TOLERANCE))

    weight = theirs.weight.detach().bfloat16()
    plan = plumb.explain(weight.new_empty(tokens.numel(), config.n_embd), weight.mT)
    return [
        Rival("Plumb", lambda _: step(ours), 1, error, plan, tensors=tuple, graph=False),
        Rival("torch", lambda _: step(theirs), 1, error, tensors=tuple, graph=False),
    ]


SETS = [
    Set(
        "gpt2",
        "a training step of GPT-2 small, with and without Plumb's output projection",
        [Case(f"{BATCH}x{LENGTH} tokens", 0, steps)],
    )
]
