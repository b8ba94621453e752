"""The parts of plumb.transformers. Imports run up this list.

forward     the experts' implementation "plumb"
slots       a model's weights that can be quantised
experts     a stack of experts as single layers, and back
saving      save_pretrained
quantizing  which weights are quantised, and how; the report
sources     which of a checkpoint's layers fill which of a model's weights
loading     the quantiser through which transformers loads a model
"""
