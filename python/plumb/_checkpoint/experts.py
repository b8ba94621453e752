"""Whether experts that share one tensor are stored [E, N, K] or [E, K, N]. No producer records it."""

import re
from collections.abc import Mapping
from typing import Any

from plumb._checkpoint.files import Stored
from plumb._checkpoint.parts import Parts
from plumb._checkpoint.schemes import Scheme, closest_scheme

# Whether a model_type has N last, where transformers' usual order is not the answer. Qwen3-VL is saved in both.
_N_LAST = {
    **dict.fromkeys(("gpt_oss", "llama4", "llama4_text", "openai_privacy_filter", "aria", "aria_text"), True),
    **dict.fromkeys(("qwen3_vl_moe", "qwen3_vl_moe_text"), None),
}
_READS_HIDDEN = re.compile(r"gate_up_proj|gate_proj|up_proj|fc1|w13?(_weight)?|w3(_weight)?")
_WRITES_HIDDEN = re.compile(r"down_proj|fc2|w2(_weight)?")


class ExpertOrder:
    def __init__(self, layers: Mapping[str, Parts], tensors: Mapping[str, Stored], model: Mapping[str, Any]) -> None:
        self._layers, self._tensors, self._model = layers, tensors, model

    def n_last(self, parts: Parts, scheme: Scheme) -> bool:
        codes = parts[scheme.codes.name]
        if len(codes.shape) != 3 or scheme.in_blocks:
            return False
        down_columns = _packed_down_columns(parts, scheme)
        signs = (
            self._by_both_projections(parts.layer),
            self._by_bias(parts),
            self._by_hidden_size(parts.layer),
            down_columns or None,
            _N_LAST.get(str(model_type), False) if (model_type := self._model.get("model_type")) else None,
            False if scheme.family == "nvfp4" or not parts.is_parameter else None,  # NVFP4's producers follow K.
        )
        n_last = next((sign for sign in signs if sign is not None), None)
        if n_last is None:
            raise ValueError(
                f"{codes}; nothing shows whether its experts have N or K last. Keep the model's config.json beside it"
            )
        if scheme.family != "fp8" and n_last != down_columns:
            raise ValueError(
                f"{codes}; its experts have {'N' if n_last else 'K'} last, so its blocks of {scheme.name} run along N, "
                "and a product needs them along K"
            )
        return n_last

    def _by_both_projections(self, layer: str) -> bool | None:
        """[2I, H] beside [H, I] is never mistaken for its transpose, even if one of them is square."""
        if not (name := re.fullmatch(r"(.*)(?:gate_up|down)_proj", layer)):
            return None
        gate_up, down = self._matrix(f"{name[1]}gate_up_proj"), self._matrix(f"{name[1]}down_proj")
        if not (gate_up and down):
            return None
        return _which(gate_up == (down[1], 2 * down[0]), gate_up == (2 * down[1], down[0]))

    def _by_bias(self, parts: Parts) -> bool | None:
        matrix, bias = self._matrix(parts.layer), parts.get("bias")
        return _which(bias.shape[-1:] == matrix[1:], bias.shape[-1:] == matrix[:1]) if matrix and bias else None

    def _by_hidden_size(self, layer: str) -> bool | None:
        hidden = self._model.get("moe_latent_size") or self._model.get("hidden_size")
        matrix, name = self._matrix(layer), layer.rpartition(".")[2]
        if matrix and _READS_HIDDEN.fullmatch(name):
            return _which(matrix[0] == hidden, matrix[1] == hidden)
        return _which(matrix[1] == hidden, matrix[0] == hidden) if matrix and _WRITES_HIDDEN.fullmatch(name) else None

    def _matrix(self, layer: str) -> tuple[int, int] | None:
        """The extents of one expert's values, in the order in which they are stored."""
        parts, per_byte = self._layers.get(layer), (1, 1)
        codes = self._tensors.get(layer)
        if parts:
            scheme = closest_scheme(parts)
            codes = parts.get(scheme.codes.name)
            if scheme.family != "fp8":
                per_byte = (2, 1) if _packed_down_columns(parts, scheme) else (1, 2)
        if not codes or len(codes.shape) != 3:
            return None
        return per_byte[0] * codes.shape[1], per_byte[1] * codes.shape[2]


def _packed_down_columns(parts: Parts, scheme: Scheme) -> bool:
    """Whether each column of FP4 codes has scales of its own."""
    codes, scales = parts.get(scheme.codes.name), parts.get(scheme.scales.name)
    return bool(scheme.family != "fp8" and codes and scales and codes.shape[-1:] == scales.shape[-1:])


def _which(fits_n_last: bool, fits_k_last: bool) -> bool | None:
    return None if fits_n_last == fits_k_last else fits_n_last
