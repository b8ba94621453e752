"""One step of greedy decoding, compiled and in a CUDA graph."""

import time
from collections.abc import Callable
from copy import copy
from typing import Any

import torch
from torch import Tensor
from transformers import StaticCache

STEPS = 16
"""In each sample. They fill the cache's last places."""


class Decoder:
    """The model's own modules, in its own order. One layer is compiled, and its code serves them all."""

    def __init__(self, model: Any, batch: int, context: int, experts: str | None, backend: str) -> None:
        self._model, self._prompt_length = model, context - STEPS
        generator = torch.Generator().manual_seed(0)
        prompt = torch.randint(model.config.vocab_size, (batch, self._prompt_length + 1), generator=generator)
        prompt = prompt.to(model.device)
        cache: Any = StaticCache(model.config, context)
        self._set_layer_numbers(lambda number: number)
        if experts is not None:  # As generate does, since batched_mm copies an expert for each token.
            model.set_experts_implementation("grouped_mm")
        model(prompt[:, :-1], past_key_values=cache, logits_to_keep=1)
        if experts is not None:
            model.set_experts_implementation(experts)

        def forward(embedded: Tensor) -> Any:
            for layer in cache.layers:
                layer.cumulative_length.fill_(self._prompt_length)
            return model(inputs_embeds=embedded, past_key_values=cache).logits[:, -1].float()

        embedded = model.model.embed_tokens(prompt[:, -1:])
        self._expected = forward(embedded)
        self.noise = self._distance(forward(embedded.nextafter(embedded.roll(1, -1))))
        """How far the model's own logits move when each input moves to a neighbouring number."""
        self._first, self._tokens = prompt[:, -1:], prompt[:, -1:].clone()
        self._logits = torch.empty_like(self._expected, dtype=model.dtype)
        self._places = torch.arange(context, device=model.device)
        # The compiler would tell layers apart by their numbers, so each is the first of a cache of its own.
        self._set_layer_numbers(lambda _: 0)
        self._caches: list[Any] = [copy(cache) for _ in cache.layers]
        for own, layer in zip(self._caches, cache.layers, strict=True):
            own.layers = [layer]
        torch.compiler.reset()
        # Tuning could give the two sides different blocks for the same pointwise kernel.
        options: Any = {"triton.autotune_pointwise": False} if backend == "inductor" else None
        compiled: Any = torch.compile(backend=backend, fullgraph=True, dynamic=False, options=options)
        self._begin, self._layer, self._end = compiled(self._embed), compiled(_run_layer), compiled(self._choose)
        self._run: Callable[[], None] = self._step

    def _set_layer_numbers(self, number_of: Callable[[int], int]) -> None:
        for number, layer in enumerate(self._model.model.layers):
            layer.self_attn.layer_idx = number_of(number)

    def _embed(self) -> tuple[Tensor, Tensor, Any]:
        position = self._caches[0].get_seq_length()
        hidden = self._model.model.embed_tokens(self._tokens)
        mask = (self._places <= position).expand(len(hidden), 1, 1, -1).contiguous()
        return hidden, mask, self._model.model.rotary_emb(hidden, position.view(1, 1))

    def _choose(self, hidden: Tensor) -> None:
        self._logits.copy_(self._model.lm_head(self._model.model.norm(hidden))[:, -1])
        self._tokens.copy_(self._logits.argmax(-1, keepdim=True))

    def _step(self) -> None:
        hidden, mask, rotation = self._begin()
        for layer, cache in zip(self._model.model.layers, self._caches, strict=True):
            hidden = self._layer(layer, hidden, mask, rotation, cache)
        self._end(hidden)

    def _rewind(self) -> None:
        self._tokens.copy_(self._first)
        for cache in self._caches:
            cache.layers[0].cumulative_length.fill_(self._prompt_length)

    def compile(self) -> None:
        self._rewind()
        self._step()
        if self._tokens.is_cuda:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                self._step()
            self._run = graph.replay

    def error(self) -> float:
        """How far the timed code's logits are from those of the model's own `forward`, for the median sequence."""
        self._rewind()
        self._logits.fill_(torch.nan)
        self._run()
        return self._distance(self._logits)

    def _distance(self, logits: Tensor) -> float:
        return float(((logits - self._expected).norm(dim=-1) / self._expected.norm(dim=-1)).median())

    def step_ms(self) -> float:
        self._rewind()
        self._wait()
        start = time.perf_counter()
        for _ in range(STEPS):
            self._run()
        self._wait()
        return (time.perf_counter() - start) * 1e3 / STEPS

    def kernels(self) -> dict[str, tuple[int, float]]:
        """The launches of each kernel in one step, and their microseconds. With PDL those overlap."""
        self._rewind()
        self._wait()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            self._run()
            self._wait()
        events = sorted(profile.key_averages(), key=lambda event: -event.device_time_total)
        return {one.key[:200]: (one.count, round(one.device_time_total, 1)) for one in events if one.device_time_total}

    def _wait(self) -> None:
        if self._tokens.is_cuda:
            torch.cuda.synchronize()


def _run_layer(layer: Any, hidden: Tensor, mask: Tensor, rotation: Any, cache: Any) -> Any:
    return layer(hidden, attention_mask=mask, position_embeddings=rotation, past_key_values=cache)
