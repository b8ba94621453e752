"""The settings of compressed-tensors, which llm-compressor writes."""

from collections.abc import Collection, Sequence
from typing import Any

from plumb._checkpoint.claims import (
    ANY,
    COMMON,
    Block,
    Claim,
    Known,
    Rule,
    Targets,
    always,
    block_of,
    claim_or_refusal,
    lineage,
    shown,
    understood,
)

_STORAGE = (
    *("dense", "mixed-precision", "pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized"),
    *("float-quantized", "int-quantized", "naive-quantized", "mxfp8-quantized", "mxfp6-pack-quantized"),
)
_COMPRESSED_TENSORS: Known = {
    **COMMON,
    **dict.fromkeys(("config_groups", "transform_config", "sparsity_config"), dict),
    **dict.fromkeys(("version", "quantization_status", "global_compression_ratio", "kv_cache_scheme"), ANY),
    "moe_sparsity_config": ANY,  # It counts the experts that pruning left.
    "format": _STORAGE,
}
_GROUP: Known = {
    **dict.fromkeys(("weights", "input_activations", "output_activations"), dict),
    "targets": list,
    "format": _STORAGE,
}
_WEIGHTS: Known = {
    **dict.fromkeys(("observer", "observer_kwargs", "scale_dtype", "zp_dtype"), ANY),
    "type": ("float", "int"),
    "num_bits": int,
    "strategy": ("tensor", "channel", "block", "group", "tensor_group"),
    "group_size": int,
    "block_structure": ANY,
    "symmetric": (True,),
    "dynamic": (False,),
    "actorder": (False, "weight", "static"),
}
# A layer's weight_g_idx shows whether it is reordered.
_INT4_WEIGHTS: Known = {
    **_WEIGHTS,
    "symmetric": bool,
    "actorder": (False, True, "weight", "static", "group", "dynamic"),
}
_ACTIVATIONS: Known = dict.fromkeys(_WEIGHTS, ANY)
_SPARSITY: Known = {
    **dict.fromkeys(("targets", "ignore", "global_sparsity", "sparsity_structure", "registry_requires_subclass"), ANY),
    "format": ("dense",),
}
_TRANSFORM: Known = {
    **dict.fromkeys(("type", "randomize", "requires_grad", "head_dim", "precision"), ANY),
    "apply": list,
}
_APPLICATION: Known = {"targets": list, "ignore": list, "location": str, "inverse": bool}
# These are folded into the weights, or cancel inside attention.
_UNSEEN_LOCATIONS = ("weight_input", "weight_output", "q_attn", "k_cache")
_NAMES_IN_MEMORY = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}


def rules(config: Any, source: str, layers: Collection[str]) -> list[Rule]:
    config = understood(config, _COMPRESSED_TENSORS, source)
    understood(config.get("sparsity_config", {}), _SPARSITY, f"{source}.sparsity_config")
    where = f"{source}.transform_config"
    transforms = understood(config.get("transform_config", {}), {"config_groups": dict}, where).get("config_groups", {})
    rotations = [_transform(one, f"{where}.{name}", layers) for name, one in transforms.items()]
    return [*rotations, group_rule(config, source)]


def _transform(transform: Any, source: str, layers: Collection[str]) -> Rule:
    uses = [understood(use, _APPLICATION, source) for use in understood(transform, _TRANSFORM, source).get("apply", [])]
    online = [use.get("location") for use in uses if use.get("location") not in _UNSEEN_LOCATIONS]
    if not online:
        return always()
    refusal = f"{source} is an online rotation, at the location {shown(online[0])}, which Plumb does not apply"
    rotated: set[str] = set()
    for use in uses:
        targets, ignored = (Targets(use.get(key, []), source) for key in ("targets", "ignore"))
        reached = [layer for layer in layers if any(name in targets for name in _names_of(layer))]
        # Targets that reach nothing were renamed when the model was saved, and so may be any layer.
        rotated.update(
            layer for layer in (layers if targets.has_class or not reached else reached) if layer not in ignored
        )
    return lambda layer: [Claim(source, refusal=refusal)] if layer in rotated else []


def _names_of(layer: str) -> list[str]:
    """Those under which a transform reaches the layer."""
    module, dot, name = layer.rpartition(".")
    return [*lineage(layer), module + dot + _NAMES_IN_MEMORY.get(name, name)]


def group_rule(config: dict[str, Any], source: str) -> Rule:
    groups = []
    for name, group in config.get("config_groups", {}).items():
        where = f"{source}.config_groups.{name}"
        targets = group.get("targets") if isinstance(group, dict) else None
        for_activations_alone = targets is not None and not group.get("weights") and group.keys() <= _GROUP.keys()
        if not for_activations_alone:
            claim = claim_or_refusal(_group, group, where)
            groups.append((Targets(targets if isinstance(targets, list) else [], where), claim))

    def rule(layer: str) -> Sequence[Claim]:
        """The most exact targets win. Where a model's code renames its layers, none matches, and any group may hold."""
        return (
            [claim for targets, claim in groups if layer in targets.names]
            or [claim for targets, claim in groups if layer in targets]
            or [claim for targets, claim in groups if targets.has_class]
            or [claim for _, claim in groups]
        )

    return rule


def _group(group: Any, source: str) -> Claim:
    group = understood(group, _GROUP, source)
    for side in ("input_activations", "output_activations"):
        understood(group.get(side, {}), _ACTIVATIONS, f"{source}.{side}")
    source = f"{source}.weights"
    weights = group.get("weights", {})
    element = f"{'fp' if weights.get('type') == 'float' else 'int'}{weights.get('num_bits', 8)}"
    if element not in ("fp8", "fp4", "int4"):
        return Claim(source, (element,))
    weights = understood(weights, _INT4_WEIGHTS if element == "int4" else _WEIGHTS, source)
    block: Block | None = {"tensor": (None, None), "channel": (1, None)}.get(weights.get("strategy", ""))
    if extents := weights.get("block_structure"):
        block = block_of(list(map(int, extents.split("x"))) if isinstance(extents, str) else extents, source)
    elif (size := weights.get("group_size", -1)) != -1:
        block = block_of([1, size], source)
    families = ("nvfp4", "mxfp4") if element == "fp4" else (element,)
    return Claim(source, families, block, asymmetric=not weights.get("symmetric", True))
