"""A Llama model on Kiln's kernels, with a paged cache."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, bfloat16, int32
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

import kiln
from kiln import ops

kernels = kiln.load(Path(__file__).with_name("layer.tile"))

PAGE = 128


class Layer(NamedTuple):
    attention_norm: Tensor
    qkv: Tensor
    out: Tensor
    mlp_norm: Tensor
    gate: Tensor
    up: Tensor
    down: Tensor


def check_config(config: Any) -> None:
    if config.model_type != "llama":
        raise ValueError(f"the model has to be a Llama, but its type is {config.model_type!r}")
    if config.attention_bias or config.mlp_bias or config.hidden_act != "silu":
        raise ValueError("the model has to have no biases, and SiLU as its activation")
    if config.rope_parameters["rope_type"] == "longrope":
        raise ValueError(
            "the model's rotary angles may not change with the length, as longrope's do"
        )


class Llama:
    """The weights of a Hugging Face `LlamaForCausalLM`, in bf16, as the kernels take them."""

    @torch.no_grad()
    def __init__(self, model: Any, device: str) -> None:
        check_config(model.config)
        self.config = config = model.config
        self.device, self.eps = device, config.rms_norm_eps
        self.heads = config.num_attention_heads, config.num_key_value_heads, config.head_dim

        def weight(module: Any) -> Any:
            return module.weight.detach().to(device, bfloat16)

        def paired(module: Any) -> Tensor:
            """Puts the two halves of each head in turn, which leaves the scores as they were."""
            rows: Tensor = weight(module).unflatten(0, (-1, 2, config.head_dim // 2))
            return rows.transpose(1, 2).flatten(0, 2)

        def layer(block: Any) -> Layer:
            a, mlp = block.self_attn, block.mlp
            return Layer(
                weight(block.input_layernorm),
                torch.cat([paired(a.q_proj), paired(a.k_proj), weight(a.v_proj)]),
                weight(a.o_proj),
                weight(block.post_attention_layernorm),
                *map(weight, (mlp.gate_proj, mlp.up_proj, mlp.down_proj)),
            )

        self.layers = [layer(block) for block in model.model.layers]
        self.embeddings, self.norm = weight(model.model.embed_tokens), weight(model.model.norm)
        is_tied = model.lm_head.weight is model.model.embed_tokens.weight
        self.head = self.embeddings if is_tied else weight(model.lm_head)
        positions = torch.arange(config.max_position_embeddings, device=device)[None]
        cos, sin = LlamaRotaryEmbedding(config)(positions.float(), positions)
        half = config.head_dim // 2
        self.cos_sin = torch.cat([cos[0, :, :half], sin[0, :, :half]], 1)


class Batch:
    """Requests that are decoded together. Each has pages for its prompt and `room` more tokens."""

    def __init__(self, model: Llama, prompts: Sequence[Sequence[int]], room: int) -> None:
        config, self.model, counts = model.config, model, [len(prompt) for prompt in prompts]
        if min(counts, default=0) == 0:
            raise ValueError("there has to be a prompt, and each needs a token")
        if max(counts) + room > config.max_position_embeddings:
            raise ValueError(f"the model takes {config.max_position_embeddings} tokens at most")
        if not all(0 <= token < config.vocab_size for prompt in prompts for token in prompt):
            raise ValueError("a token is outside the model's vocabulary")

        pages = [-(-(count + room) // PAGE) for count in counts]
        firsts = [0, *itertools.accumulate(pages)]
        with torch.device(model.device):
            # Entries past a request's own pages are never read.
            self.table = (torch.tensor(firsts[:-1])[:, None] + torch.arange(max(pages))).int()
            shape = firsts[-1], PAGE, 2, config.num_key_value_heads, config.head_dim
            self.caches = [torch.empty(shape, dtype=bfloat16) for _ in model.layers]
            self.lengths = torch.tensor(counts, dtype=int32)
            # The prompts, one after another: each token, its request and its position.
            self.offsets = torch.tensor([0, *itertools.accumulate(counts)], dtype=int32)
            self.prompts = (
                torch.tensor([token for prompt in prompts for token in prompt]),
                torch.repeat_interleave(self.lengths),
                torch.cat([torch.arange(count, dtype=int32) for count in counts]),
            )

    def prefill(self) -> Tensor:
        """Reads the prompts, and gives the logits of each one's next token."""
        model, (tokens, requests, positions) = self.model, self.prompts
        H, G, D = model.heads

        x = model.embeddings[tokens]
        for layer, cache in zip(model.layers, self.caches, strict=True):
            qkv = ops.linear(ops.rms_norm(x, layer.attention_norm, model.eps), layer.qkv)
            q, k, v = qkv.view(len(x), -1, D).split([H, G, G], 1)
            paged = cache[:, :, 0], cache[:, :, 1]
            q = ops.rope_append(
                q, k, v, positions, model.cos_sin, *paged, self.table, requests, interleaved=True
            )
            attended = ops.prefill_attention(q, *paged, self.lengths, self.table, self.offsets)
            x = ops.linear(attended.flatten(1), layer.out, residual=x)
            hidden = ops.swiglu(ops.rms_norm(x, layer.mlp_norm, model.eps), layer.gate, layer.up)
            x = ops.linear(hidden, layer.down, residual=x)
        return self._logits(x[self.offsets[1:] - 1])

    def step(self, tokens: Tensor) -> Tensor:
        """Adds a token to each request, and gives the next logits. The host reads nothing."""
        model, eps = self.model, self.model.eps
        H, G, D = model.heads
        first_norm, *next_norms = *(layer.attention_norm for layer in model.layers), model.norm
        x, *normed, angles, slots = kernels.embed(
            tokens, self.lengths, model.embeddings, model.cos_sin, self.table, first_norm, PAGE=PAGE
        )
        for layer, cache, next_norm in zip(model.layers, self.caches, next_norms, strict=True):
            q, rows = x.new_empty(len(x), H, D), cache.view(-1, 2 * G * D)
            kernels.project(*normed, eps, layer.qkv, angles, slots, q.flatten(1), rows, H, G, D)
            keys, values = cache.unbind(2)
            attended = ops.decode_attention(q, keys, values, self.lengths, self.table)
            x, *normed = kernels.add_product(attended.flatten(1), layer.out, x, layer.mlp_norm)
            hidden = kernels.gate(*normed, eps, layer.gate, layer.up)
            x, *normed = kernels.add_product(hidden, layer.down, x, next_norm)
        return self._logits(x)

    def _logits(self, x: Tensor) -> Tensor:
        model = self.model
        return ops.linear(ops.rms_norm(x, model.norm, model.eps), model.head)
