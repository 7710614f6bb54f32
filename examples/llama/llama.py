"""Puts `kiln.ops` into a Hugging Face Llama model, and checks its logits."""

import argparse
import copy
import sys
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, LlamaConfig, LlamaForCausalLM
from transformers.cache_utils import Cache
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask
from transformers.models.llama.modeling_llama import LlamaAttention, LlamaDecoderLayer, LlamaRMSNorm

from kiln import ops


def linear_forward(layer: nn.Linear, x: Tensor) -> Tensor:
    return ops.linear(x, layer.weight, layer.bias)


def norm_forward(layer: LlamaRMSNorm, x: Tensor) -> Tensor:
    return ops.rms_norm(x, layer.weight, layer.variance_epsilon)


def is_plain(block: LlamaDecoderLayer) -> bool:
    """Whether it has Kiln's attention, SiLU, and linear layers with no biases or adapters."""
    a, mlp = block.self_attn, block.mlp
    linears = a.q_proj, a.k_proj, a.v_proj, a.o_proj, mlp.gate_proj, mlp.up_proj, mlp.down_proj
    are_plain = all(type(linear) is nn.Linear and linear.bias is None for linear in linears)
    return are_plain and a.config._attn_implementation == "kiln" and a.config.hidden_act == "silu"


def add_attention(
    layer: LlamaAttention,
    hidden_states: Tensor,
    residual: Tensor,
    position_embeddings: tuple[Tensor, Tensor],
    attention_mask: Tensor | None = None,
    past_key_values: Cache | None = None,
    **rest: Any,
) -> Tensor:
    weights = layer.q_proj.weight, layer.k_proj.weight, layer.v_proj.weight
    q, k, v = (
        x.unflatten(-1, (-1, layer.head_dim)) for x in ops.qkv_linear(hidden_states, *weights)
    )
    # The model has looked up each token's angles, so they make a table with a row for each.
    table = torch.cat([x[..., : layer.head_dim // 2] for x in position_embeddings], -1).float()
    rows = torch.arange(table.shape[:2].numel(), device=q.device).view(table.shape[:2])
    q, k = ops.rope(q, k, rows.expand(q.shape[:2]).contiguous(), table.flatten(0, 1))
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    if past_key_values is not None:
        k, v = past_key_values.update(k, v, layer.layer_idx)
    rest |= {"dropout": layer.attention_dropout * layer.training, "scaling": layer.scaling}
    attended, _ = attend(layer, q, k, v, attention_mask, **rest)
    return ops.linear(attended.flatten(2), layer.o_proj.weight, residual=residual)


def block_forward(block: LlamaDecoderLayer, hidden_states: Tensor, **rest: Any) -> Any:
    """Each residual sum goes into the product before it, and its gradient into the norm's."""
    if not is_plain(block):
        return LlamaDecoderLayer.forward(block, hidden_states, **rest)

    def branch(norm: LlamaRMSNorm, x: Tensor) -> tuple[Tensor, Tensor]:
        return ops.add_rms_norm(x, None, norm.weight, norm.variance_epsilon)

    normalised, x = branch(block.input_layernorm, hidden_states)
    x = add_attention(block.self_attn, normalised, x, **rest)
    normalised, x = branch(block.post_attention_layernorm, x)
    weights = block.mlp.gate_proj.weight, block.mlp.up_proj.weight, block.mlp.down_proj.weight
    return ops.swiglu(normalised, *weights, residual=x)


def attend(
    layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **rest: Any
) -> Any:
    if mask is not None or rest.get("dropout"):
        return sdpa_attention_forward(layer, q, k, v, mask, **rest)
    # With no mask, several queries are the first tokens, and any further keys are empty places.
    keys = q.shape[2] if q.shape[2] > 1 else k.shape[2]
    output = ops.attention(q, k[:, :, :keys], v[:, :, :keys], causal=True, scale=rest["scaling"])
    return output.transpose(1, 2), None


def mask_if_needed(**given: Any) -> Any:
    """`sdpa_mask` gives no mask where a causal kernel needs none, except under `torch.compile`."""
    is_causal = given.get("allow_is_causal_skip") and given["attention_mask"] is None
    return None if is_causal and given["q_length"] == given["kv_length"] else sdpa_mask(**given)


AttentionInterface.register("kiln", attend)
AttentionMaskInterface.register("kiln", mask_if_needed)


def use_kiln(model: Any) -> Any:
    """Replaces the attention, RoPE, RMSNorm, SwiGLU and linear layers of a 16-bit model."""
    model.set_attn_implementation("kiln")
    forwards: dict[type, Any] = {
        nn.Linear: linear_forward,
        LlamaRMSNorm: norm_forward,
        LlamaDecoderLayer: block_forward,
    }
    for layer in model.modules():
        if type(layer) in forwards:
            layer.forward = MethodType(forwards[type(layer)], layer)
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
