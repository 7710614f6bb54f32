"""The builds that stand for the examples, in the tests that assemble them and in scripts/."""

from collections.abc import Sequence
from pathlib import Path

import kiln

# Values for the constants that have no default: one build for each string.
CONSTANTS: dict[str, Sequence[str]] = {
    # The second has more columns than one instruction can take in a block of that many threads.
    "matmul": ["", "BM=192"],
    "matmul_typed": ["T=f16", "T=bf16"],
    **dict.fromkeys(
        ["matmul_dynamic", "splitk_atomic", "splitk_ordered", "streamk", "blocksparse"], ("T=bf16",)
    ),
    **dict.fromkeys(["matmul_fp8", "matmul_fp8_fast"], ("A=e5m2 B=e4m3",)),
    "linear": ["T=bf16 M=8 N=4096", "T=e4m3 M=128 N=1280"],
    "convolution": [
        "T=bf16 KH=3 KW=3 padding=1 OH=64 OW=64",
        "T=bf16 KH=3 KW=3 stride=2 OH=31 OW=31",
    ],
    "matmul_u4": ["T=bf16 M=16", "T=bf16 M=4096"],
    "matmul_fp4": ["T=f16 M=4096"],
    "matmul_mxfp4": ["M=16", "M=4096"],
    "matmul_i4": ["M=16", "M=4096"],
    **dict.fromkeys(["compress", "sparse_matmul"], ("T=bf16",)),
    "moe": ["E=8 K=4"],
    **dict.fromkeys(["linear_forward", "linear_backward", "retention"], ("T=bf16 D=128 DV=128",)),
    **dict.fromkeys(["chunk_state", "chunk_scan"], ("T=bf16 P=64 N=128 L=256",)),
    "attention": ["D=64 BM=192", "D=128", "D=128 causal=True", "D=256", "D=256 BN=80"],
    "attention_forward": [
        f"T=bf16 causal=True D={d} DV={dv}" for d, dv in [(64, 64), (192, 128), (256, 256)]
    ],
    "attention_backward": [f"T=bf16 causal=True D={d} DV={d}" for d in (128, 256)],
    "varlen_forward": ["T=bf16 causal=True D=128 DV=128"],
    "varlen_backward": ["T=bf16 causal=True D=128 DV=128"],
    "attention_softcap": ["D=128"],
    "attention_alibi": ["D=128"],
    "attention_window": ["D=128"],
    "attention_fp8": ["D=128", "D=128 causal=True"],
    "attention_dropout": ["T=bf16 D=128"],
    "dropout_add_norm": ["T=bf16 N=4096"],
    "gated_delta": ["T=bf16 D=128"],
    "sink_forward": ["T=bf16 D=128", "T=bf16 D=128 window=128"],
    "sink_backward": ["T=bf16 D=128 window=128"],
    "decode": ["T=bf16 D=128"],
    "decode_paged": ["T=bf16 D=128 PAGE=16"],
    "mla": ["T=bf16 H=128", "T=bf16 H=16"],
    "mla_paged": ["T=bf16 H=128 PAGE=64"],
    "blocksparse_prefill": ["T=bf16 D=128", "T=bf16 D=128 BLOCK=64"],
    **dict.fromkeys(["decode_listed", "decode_masked"], ("T=bf16 D=128",)),
    "decode_listed_paged": ["T=bf16 D=128 PAGE=256"],
    **dict.fromkeys(["seer_top", "seer_threshold"], ("T=bf16 U=f32 D=128 L=16384",)),
    **dict.fromkeys(["nsa_forward", "nsa_backward"], ("T=bf16 H=16 G=1 D=128 N=16",)),
    "index_scores": ["D=64"],
    "sparse_mla_forward": ["T=bf16 H=128 W=576"],
    "sparse_mla_backward": ["T=bf16 W=576 D=512"],
    "build_lists": ["NC=1000 ND=200"],
    "attend_lists": ["T=bf16 D=64"],
    "vertical_slash": ["T=bf16 D=64 NC=1000 ND=200"],
    **dict.fromkeys(["add", "silu_mul", "cast", "cast_grouped", "gemv"], ("T=bf16",)),
    **dict.fromkeys(
        ["softmax", "rms_norm", "add_rms_norm", "layer_norm"], ("T=bf16 N=8192", "T=bf16 N=131072")
    ),
    "recurrence": ["T=bf16"],
    "selective_scan": ["T=bf16 N=16"],
    "top_few": ["T=f32 N=256 K=8"],
    "route": ["T=f32 E=256"],
    "top_many": ["T=f32 K=2048", "T=bf16 K=2048 sorted=True"],
    "repeat_arange": ["T=i32", "T=i64"],
    "append": ["T=bf16 H=8 D=128 PAGE=16"],
    **dict.fromkeys(["cross_entropy", "cross_entropy_backward"], ("T=bf16 V=128256",)),
    **dict.fromkeys(["rms_norm_backward", "layer_norm_backward"], ("T=bf16 N=4096",)),
    "rope": ["T=bf16 I=i64 H=32 G=8 D=128 R=128"],
    "rope_append": ["T=bf16 I=i32 J=i32 H=32 G=8 D=128 R=64 PAGE=16 interleaved=True"],
    **dict.fromkeys(["swiglu", "swiglu_backward", "grouped_weight_gradient"], ("T=bf16",)),
    **dict.fromkeys(["down_backward", "summed_linear"], ("T=bf16",)),
    "fused_linear": ["T=bf16 residual=True"],
    "fp8_linear": ["X=bf16 W=e4m3 T=bf16 ...=16"],
    "grouped_linear": ["T=bf16 E=16"],
    "prefill_paged": ["T=bf16 D=128 PAGE=128"],
    "sample": ["T=f32 V=128256 top_p=True"],
    "route_softmax": ["T=f32 E=64 K=8"],
    "embed": ["K=4096 D=128 PAGE=128"],
    "project": ["M=1 H=32 G=8 D=128 P=64"],
    "gate": ["M=1 P=64"],
    "add_product": ["M=1"],
    "kl_distill": ["V=32000"],
    "focal_loss": ["C=80"],
    "linear_logprob": ["M=8192 V=32000 K=768"],
    **dict.fromkeys(["softmax_backward", "quant_int8"], ("N=4096",)),
    "w8a8_gemm": ["M=4096 N=4096 K=4096"],
    "repetition_penalty": ["L=2048"],
    "moe_gate": ["E=128 K=4"],
    "lora_linear": ["M=4096 N=4096 K=4096 R=16"],
    "small_bmm": ["M=32 N=32 K=32"],
    "selective_state_update": ["P=64 N=128"],
    "causal_conv1d": ["W=4"],
    "group_norm_silu": ["C=320"],
    "adaln_modulate": ["D=3072"],
    "depthwise_conv": ["K=7"],
    "edge_softmax": ["H=8"],
    "kmeans_assign": ["D=128"],
}

BUILDS = [
    (path, kernel, constants.split())
    for path in sorted(Path(__file__).parents[1].glob("*/*.tile"))
    for kernel in vars(kiln.load(path))
    for constants in CONSTANTS.get(kernel, [""])
]
