"""ModelOpt's settings, as hf_quant_config.json or config.json has them."""

from collections.abc import Sequence
from typing import Any

from plumb._checkpoint.claims import (
    ANY,
    COMMON,
    Block,
    Claim,
    Known,
    Rule,
    block_of,
    claim_or_refusal,
    lineage,
    understood,
    wildcards,
)
from plumb._checkpoint.producers.compressed_tensors import group_rule

# For each quant_algo: the family, and the block unless group_size gives another.
_ALGORITHMS: dict[str, tuple[str, Block]] = {
    "FP8": ("fp8", (None, None)),
    "FP8_PER_CHANNEL_PER_TOKEN": ("fp8", (1, None)),
    **dict.fromkeys(("FP8_PB_WO", "FP8_BLOCK_SCALES"), ("fp8", (128, 128))),
    "MXFP8": ("fp8", (1, 32)),
    **dict.fromkeys(("NVFP4", "W4A16_NVFP4", "W4A8_NVFP4_FP8"), ("nvfp4", (1, 16))),
    **dict.fromkeys(("MXFP4", "W4A16_MXFP4", "W4A8_MXFP4_FP8", "W4A8_MXFP4_MXFP8"), ("mxfp4", (1, 32))),
}
_ALGORITHM: Known = {
    "quant_algo": (*_ALGORITHMS, "fp8_pb_wo", "mxfp4"),  # Earlier releases wrote these in lower case.
    "group_size": int,
    "has_zero_point": (False,),
    "pre_quant_scale": (False,),
}
_MODELOPT: Known = {
    **COMMON,
    **dict.fromkeys(_ALGORITHM, ANY),
    **dict.fromkeys(("producer", "quantization", "config_groups", "quantized_layers"), dict),
    **dict.fromkeys(("kv_cache_quant_algo", "kv_cache_scheme", "kv_cache_quantized_layers"), ANY),
    **dict.fromkeys(("kv_cache_schema_version", "kv_cache_deployment_supported"), ANY),
    "exclude_modules": list,
}


def rules(config: Any, source: str) -> list[Rule]:
    config = understood(config, _MODELOPT, source)
    nested = rules(config["quantization"], f"{source}.quantization") if "quantization" in config else []
    each = {
        layer: [claim_or_refusal(_algorithm, settings, f"{source}.quantized_layers.{layer}")]
        for layer, settings in config.get("quantized_layers", {}).items()
    }
    overall = {key: config[key] for key in _ALGORITHM if key in config}
    if overall.get("quant_algo") == "MIXED_PRECISION":
        del overall["quant_algo"]
    others = [_algorithm(overall, source)]
    excluded = wildcards(config.get("exclude_modules", []) + config.get("ignore", []))
    groups = group_rule(config, source)

    def by_algorithm(layer: str) -> Sequence[Claim]:
        return next((each[name] for name in lineage(layer) if name in each), [] if is_excluded(layer) else others)

    def by_group(layer: str) -> Sequence[Claim]:
        return [] if is_excluded(layer) or (each and layer not in each) else groups(layer)

    def is_excluded(layer: str) -> bool:
        """Such a layer is as it was in the model that was quantised, which may be FP8."""
        return any(name in excluded for name in lineage(layer))

    return [*nested, by_algorithm, by_group]


def _algorithm(settings: Any, source: str) -> Claim:
    settings = understood(settings, _ALGORITHM, source)
    if "quant_algo" not in settings:
        return Claim(source)
    family, (rows, depth) = _ALGORITHMS[settings["quant_algo"].upper()]
    if depth and (size := settings.get("group_size")):
        rows, depth = block_of([1 if rows == 1 else size, size], source)
    return Claim(source, (family,), (rows, depth))
