"""The settings of AMD Quark."""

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
    shown,
    understood,
    wildcards,
)

_QUARK: Known = {
    **COMMON,
    **dict.fromkeys(("global_quant_config", "layer_quant_config", "layer_type_quant_config", "export"), dict),
    **dict.fromkeys(("kv_cache_quant_config", "kv_cache_post_rope", "softmax_quant_spec", "quant_mode"), ANY),
    **dict.fromkeys(("exclude", "algo_config"), list),
    "version": ANY,
}
_EXPORT: Known = {
    **dict.fromkeys(("kv_cache_group", "min_kv_scale", "weight_merge_groups"), ANY),
    "pack_method": ("reorder", "order"),  # They differ for integers alone.
    "weight_format": ("real_quantized",),
}
_LAYER: Known = dict.fromkeys(("weight", "input_tensors", "output_tensors", "target_device"), ANY)
_FAMILIES = {"fp8_e4m3": ("fp8",), "fp8_e5m2": ("fp8",), "fp4": ("nvfp4", "mxfp4")}
_WEIGHT: Known = {
    **dict.fromkeys(("observer_cls", "round_method", "scale_calculation_mode", "scale_type", "zero_point_type"), ANY),
    **dict.fromkeys(("enable_buffer_reuse", "max_input_numel", "is_scale_quant", "block_size"), ANY),
    "dtype": tuple(_FAMILIES),
    "qscheme": ("per_tensor", "per_channel", "per_group", "per_block"),
    "ch_axis": int,
    "group_size": int,
    "scale_format": ("e8m0", "e4m3", "float32"),
    "symmetric": (True,),
    "is_dynamic": (False,),
}
# These choose codes, or fold their scales into other weights. A rotation or a low-rank part would be left to apply.
_ALGORITHMS = ("smooth", "autosmoothquant", "awq", "gptq", "gptaq", "qronos", "autoround")


def rules(config: Any, source: str) -> list[Rule]:
    config = understood(config, _QUARK, source)
    understood(config.get("export", {}), _EXPORT, f"{source}.export")
    for algorithm in config.get("algo_config", []):
        name = algorithm.get("name") if isinstance(algorithm, dict) else algorithm
        if name not in _ALGORITHMS:
            raise ValueError(f"{source}.algo_config has {shown(name)}, which Plumb does not apply")

    def claims(key: str) -> dict[str, Claim]:
        return {
            name: claim_or_refusal(_layer, one, f"{source}.{key}.{name}") for name, one in config.get(key, {}).items()
        }

    by_name = [(wildcards([pattern]), claim) for pattern, claim in claims("layer_quant_config").items()]
    overall = claim_or_refusal(_layer, config.get("global_quant_config", {}), f"{source}.global_quant_config")
    others = [overall, *claims("layer_type_quant_config").values()]
    return [lambda layer: [claim for targets, claim in by_name if layer in targets] or others]


def _layer(settings: Any, source: str) -> Claim:
    weight = understood(settings, _LAYER, source).get("weight", {})
    source = f"{source}.weight"
    weight, *stages = (understood(one, _WEIGHT, source) for one in (weight if isinstance(weight, list) else [weight]))
    if not all(stage.get("is_scale_quant") for stage in stages):  # NVFP4's second stage makes its global scale.
        raise ValueError(f"{source} quantises the codes twice, which Plumb cannot undo")
    scheme, axis = weight.get("qscheme", ""), weight.get("ch_axis")
    if (scheme == "per_channel" and axis not in (0, -2)) or (scheme == "per_group" and axis not in (1, -1)):
        raise ValueError(f"{source} is {scheme} with the ch_axis {axis}, and Plumb's scales follow rows")
    block: Block | None = {"per_tensor": (None, None), "per_channel": (1, None)}.get(scheme)
    if scheme in ("per_group", "per_block"):
        block = block_of(weight.get("block_size") if scheme == "per_block" else [1, weight.get("group_size")], source)
    return Claim(source, _FAMILIES.get(weight.get("dtype", ""), ()), block)
