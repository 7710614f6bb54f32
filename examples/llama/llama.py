"""Runs a Hugging Face Llama model on Kiln's kernels, and checks its logits."""

import argparse
import copy
import sys
from pathlib import Path
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, LlamaConfig, LlamaForCausalLM
from transformers.masking_utils import sdpa_mask
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import kiln

EXAMPLES = Path(__file__).parents[1]
matmul = kiln.custom_op(kiln.load(EXAMPLES / "gemm/matmul.tile").matmul)
rms_norm = kiln.custom_op(kiln.load(EXAMPLES / "norm/norm.tile").rms_norm)
attention = kiln.custom_op(
    kiln.load(EXAMPLES / "flash_attention/grouped.tile").attention_forward, causal=True
)


def linear_forward(layer: nn.Linear, x: Tensor) -> Any:
    y = matmul(x.flatten(0, -2), layer.weight).unflatten(0, x.shape[:-1])
    return y if layer.bias is None else y + layer.bias


def norm_forward(layer: LlamaRMSNorm, x: Tensor) -> Any:
    return rms_norm(x.flatten(0, -2), layer.weight, eps=layer.variance_epsilon).view(x.shape)


def attend(
    layer: nn.Module,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout: float = 0,
    **_: Any,
) -> tuple[Tensor, None]:
    if mask is not None or dropout:
        raise ValueError("this attention is plainly causal: it takes no padding and no dropout")
    # With no mask, several queries are the first tokens, and any further keys are empty places.
    keys = q.shape[2] if q.shape[2] > 1 else k.shape[2]
    output, _lse = attention(q, k[:, :, :keys], v[:, :, :keys])
    return output.transpose(1, 2), None


AttentionInterface.register("kiln", attend)
# It gives no mask where a causal kernel needs none.
AttentionMaskInterface.register("kiln", sdpa_mask)


def use_kiln(model: Any) -> Any:
    """Replaces the attention, RMSNorm and linear layers of a bf16 model, in place."""
    model.set_attn_implementation("kiln")
    for layer in model.modules():
        if isinstance(layer, nn.Linear | LlamaRMSNorm):
            forward: Any = linear_forward if isinstance(layer, nn.Linear) else norm_forward
            layer.forward = MethodType(forward, layer)  # type: ignore[method-assign]
    return model


def random_model(width: int, layers: int, device: str) -> Any:
    heads = width // 64
    config = LlamaConfig(
        vocab_size=2 * width,
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=heads // 2,
        initializer_range=width**-0.5,  # Large enough for the scores to matter.
    )
    with torch.device(device):
        model: Any = LlamaForCausalLM(config)
    for layer in model.modules():
        if isinstance(layer, LlamaRMSNorm):
            nn.init.uniform_(layer.weight, 0.5, 1.5)
    return model.to(torch.bfloat16).eval()


def logits_of(model: Any, tokens: Tensor) -> Tensor:
    """All tokens but the last go in at once, and that one is decoded from their cache."""
    prompt = model(tokens[:, :-1], use_cache=True)
    last = model(tokens[:, -1:], past_key_values=prompt.past_key_values)
    return torch.cat([prompt.logits, last.logits], 1).float()


@torch.no_grad()
def main() -> int:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    width, layers, length = (1024, 4, 300) if device == "cuda" else (128, 1, 20)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=width, help="a multiple of 128")
    parser.add_argument("--layers", type=int, default=layers)
    parser.add_argument("--tokens", type=int, default=length, help="in each of two sequences")
    options = parser.parse_args()
    if options.width < 1 or options.width % 128 or options.layers < 1 or options.tokens < 2:
        parser.error("it takes a width that is a multiple of 128, a layer, and two tokens")

    torch.manual_seed(0)
    model = random_model(options.width, options.layers, device)
    tokens = torch.randint(model.config.vocab_size, (2, options.tokens), device=device)
    exact = logits_of(copy.deepcopy(model).float(), tokens)
    original = logits_of(model, tokens)
    ours = logits_of(use_kiln(model), tokens)

    def error(logits: Tensor, reference: Tensor) -> float:
        return float(torch.dist(logits, reference) / reference.norm())

    print(f"Kiln against the original:  {error(ours, original):.1e}")
    print(f"Kiln against f32:           {error(ours, exact):.1e}")
    print(f"the original against f32:   {error(original, exact):.1e}")
    # Accurate to bf16: no further from the exact logits than the original is, within chance.
    return 0 if error(ours, exact) <= 1.1 * error(original, exact) else 1


if __name__ == "__main__":
    sys.exit(main())
