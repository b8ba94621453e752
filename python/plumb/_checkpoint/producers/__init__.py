"""Each producer's settings, and the rules that they make."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from plumb._checkpoint.claims import Claim, Rule, always, shown
from plumb._checkpoint.producers import compressed_tensors, gptq, modelopt, quark, transformers


def rules_of(config: Any, source: str, layers: Collection[str]) -> list[Rule]:
    """For a `quantization_config`, or the content of hf_quant_config.json. A fault in it refuses every layer."""
    readers: dict[str | None, Callable[[Any, str], list[Rule]]] = {
        "compressed-tensors": partial(compressed_tensors.rules, layers=layers),
        "modelopt": modelopt.rules,
        "quark": quark.rules,
        "gptq": gptq.rules,
        "awq": gptq.awq_rules,
        "fp8": transformers.fp8_rules,
        "fbgemm_fp8": transformers.fp8_rules,
        "mxfp8": transformers.fp8_rules,
        "mxfp4": transformers.mxfp4_rules,
    }
    method = method_of(config)
    refusal = f"{source} has the quant_method {shown(method)}; Plumb reads {', '.join(map(shown, readers))}"
    if method in readers:
        try:
            return readers[method](config, source)
        except ValueError as error:
            refusal = str(error)
    return [always(Claim(source, refusal=refusal))]


def method_of(config: Any) -> str | None:
    if not isinstance(config, dict):
        return None
    method = config.get("quant_method") or ("modelopt" if {"quant_algo", "quantization"} & config.keys() else None)
    if method in ("modelopt_fp4", "modelopt_fp8", "modelopt_mixed"):
        return "modelopt"
    return method and str(method)
