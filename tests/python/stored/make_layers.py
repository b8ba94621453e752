"""Wrote layers-0.1.0.pt and layer-states-0.1.0.pt, with the package of commit 4a42bf8 on the path."""

from pathlib import Path

import torch
from torch import nn

import plumb


def assigned(weight):
    layer = plumb.nn.Linear(160, 3)
    layer.weight = weight
    return layer


def build():
    """Each way in which a layer could hold its weight. 160 ends within a block, and pads the rows of scales."""
    formats = ("fp8_tensor", "fp8_row", "fp8_1x128", "fp8_128x128", "nvfp4", "mxfp4")
    layers = nn.ModuleDict({format: plumb.nn.swap_linears(nn.Linear(160, 3), format=format) for format in formats})
    layers["bf16"] = plumb.nn.swap_linears(nn.Linear(160, 3, dtype=torch.bfloat16), format="fp8_row")
    layers["no_bias"] = plumb.nn.swap_linears(nn.Linear(160, 3, bias=False), format="nvfp4")
    layers["unquantised"] = plumb.nn.Linear(160, 3)
    w = torch.randn(3, 160)
    fp8, nvfp4, mxfp4 = (plumb.quantize(w, format) for format in ("fp8_row", "nvfp4", "mxfp4"))
    layers["e5m2"] = assigned(plumb.quantize(w, "fp8_row", dtype="e5m2"))
    layers["tiled"] = assigned(plumb.quantize(w, "nvfp4", scale_layout="128x4"))
    layers["bytes"] = assigned(plumb.Quantized("fp8_row", fp8.data.view(torch.uint8), fp8.scales[:, 0].bfloat16()))
    layers["no_global_scale"] = assigned(plumb.Quantized("nvfp4", nvfp4.data, nvfp4.scales.view(torch.uint8)))
    layers["global_mxfp4"] = assigned(plumb.Quantized("mxfp4", mxfp4.data, mxfp4.scales, 0.3))
    return layers


if __name__ == "__main__":
    torch.manual_seed(0)
    layers, folder = build(), Path(__file__).parent
    quantised = {name: layer for name, layer in layers.items() if layer.quantized_weight}
    values = {name: layer.quantized_weight.dequantize(torch.float32) for name, layer in quantised.items()}
    x = torch.randn(2, 160).bfloat16().float()
    results = {name: layer(x.bfloat16() if name in quantised else x).detach() for name, layer in layers.items()}
    torch.save(layers, folder / "layers-0.1.0.pt")
    torch.save(
        {"state": layers.state_dict(), "values": values, "x": x, "results": results}, folder / "layer-states-0.1.0.pt"
    )
