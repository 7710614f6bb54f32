"""Ready PyTorch operators, on the kernels of Kiln's standard library.

All of them work under `torch.compile` and in CUDA graphs. CPU tensors run on the simulator.
"""

from ._attention import (
    attention,
    decode_attention,
    mla_decode,
    prefill_attention,
    varlen_attention,
)
from ._linear import Activation, grouped_linear, linear, qkv_linear, swiglu
from ._loss import cross_entropy
from ._norm import add_rms_norm, layer_norm, rms_norm
from ._quantised import fp8_linear, int4_linear, mxfp4_linear, repack_4bit
from ._rope import rope, rope_append
from ._selection import route_grouped, route_softmax, sample, topk

__all__ = [
    "Activation",
    "add_rms_norm",
    "attention",
    "cross_entropy",
    "decode_attention",
    "fp8_linear",
    "grouped_linear",
    "int4_linear",
    "layer_norm",
    "linear",
    "mla_decode",
    "mxfp4_linear",
    "prefill_attention",
    "qkv_linear",
    "repack_4bit",
    "rms_norm",
    "rope",
    "rope_append",
    "route_grouped",
    "route_softmax",
    "sample",
    "swiglu",
    "topk",
    "varlen_attention",
]
