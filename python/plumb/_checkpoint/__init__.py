"""Quantised weights from safetensors checkpoints. Imports run up this list.

files       tensors and headers, on disk
parts       which tensors belong to which layer
schemes     the table of how each producer stores a weight
claims      what a setting says of a layer
producers   each producer's settings, as claims
settings    where settings are found
experts     whether packed experts have N or K last
nvfp4       which of three layouts with the same names an NVFP4 layer has
int4        the shapes and the nibbles of weights that are packed in int32
layers      a layer's description, from all of the above, or the reason why it has none
weights     a description becomes a Quantized
reader      load_quantized and Checkpoint
writer      a Quantized as compressed-tensors stores and describes it
"""

from plumb._checkpoint.reader import Checkpoint, load_quantized

__all__ = ["Checkpoint", "load_quantized"]
