"""Times whole models with random weights, beside the Hugging Face model under torch.compile."""

import copy
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, bfloat16
from transformers import AttentionInterface, AutoModelForCausalLM, LlamaConfig, StaticCache
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from kiln import bench

sys.path.insert(0, str(Path(__file__).parents[1]))
from llama.llama import use_kiln
from llama.model import Batch, Llama

# Width, feed-forward width, layers, query heads, key heads, vocabulary, and tokens of context.
SHAPES = {
    "small": (128, 256, 2, 2, 1, 256, 20),
    "1b": (2048, 8192, 16, 32, 8, 128256, 1024),
    "8b": (4096, 14336, 32, 32, 8, 128256, 1024),
    "8b-4-layers": (4096, 14336, 4, 32, 8, 128256, 1024),
}
# Two bf16 models differ by this much after 32 layers of random weights.
TOLERANCE = 0.1

# Under torch.compile, "sdpa" always gets a mask, which rules out PyTorch's fastest kernels. An
# attention with no function to make masks is plainly causal.
AttentionInterface.register("causal", sdpa_attention_forward)


class Models:
    """The Hugging Face model with three kinds of attention, and Kiln's, on shared weights."""

    def __init__(self, shape: str) -> None:
        width, inner, layers, heads, key_heads, vocabulary, _ = SHAPES[shape]
        config = LlamaConfig(
            vocab_size=vocabulary,
            hidden_size=width,
            intermediate_size=inner,
            num_hidden_layers=layers,
            num_attention_heads=heads,
            num_key_value_heads=key_heads,
            max_position_embeddings=8192,
        )
        with torch.random.fork_rng():
            self.masked = AutoModelForCausalLM.from_config(config, dtype=bfloat16).eval()
        shared = {id(weight): weight for weight in self.masked.parameters()}
        self.causal = copy.deepcopy(self.masked, dict(shared))
        self.causal.set_attn_implementation("causal")
        self.patched = use_kiln(copy.deepcopy(self.masked, dict(shared)))
        self.kiln = Llama(self.masked, str(self.masked.device))


@functools.lru_cache(maxsize=1)
def models(shape: str) -> Models:
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        return Models(shape)


def count_weights(shape: str) -> tuple[int, int]:
    """Those of the layers, and those of the head."""
    width, inner, layers, heads, key_heads, vocabulary, _ = SHAPES[shape]
    return layers * width * (2 * width + 2 * width * key_heads // heads + 3 * inner), (
        vocabulary * width
    )


def case(
    name: str, shape: str, ours: str, peer: str, run: Callable[..., Any], **fields: Any
) -> bench.Case:
    """`run(model, *inputs)` runs a Hugging Face model. `ours` and `peer` name two of `Models`."""

    def candidate(model: str, is_compiled: bool = False) -> Callable[..., Any]:
        call = bench.compiled(run) if is_compiled else run
        return lambda *inputs: call(getattr(models(shape), model), *inputs)

    is_compiled = ours == "compiled"
    defaults: dict[str, Any] = {
        "kernel": candidate("patched", is_compiled),
        "reference": candidate(peer),
        "tolerance": TOLERANCE,
        "peers": {} if is_compiled else {"eager": candidate(peer)},
        "slow_peers": {} if ours == "eager" else {"compiled": candidate(peer, True)},
    }
    prefix = {"kiln": "", "eager": "use_kiln-", "compiled": "use_kiln-compiled-"}[ours]
    return bench.Case(
        f"{prefix}{shape}-{name}", outputs=list, small=shape == "small", **defaults | fields
    )


def decode(shape: str, requests: int, ours: str = "kiln") -> bench.Case:
    """One step, again and again at the same position. Both kinds of cache hold the same values."""
    context = SHAPES[shape][-1]

    def inputs() -> list[Any]:
        model = models(shape).kiln
        batch = Batch(model, [[0] * context] * requests, room=1)
        static = StaticCache(model.config, max_cache_len=context + 8)
        for layer, cache in enumerate(batch.caches):
            rows = cache.normal_().view(requests, -1, *cache.shape[2:])[:, :context]
            keys, values = rows.permute(2, 0, 3, 1, 4)
            static.update(torch.cat([keys[..., ::2], keys[..., 1::2]], -1), values, layer)
        return [torch.randint(model.config.vocab_size, (requests,)), batch, static]

    @torch.no_grad()
    def run(model: Any, tokens: Tensor, _: Batch, static: Any) -> Any:
        for layer in static.layers:
            layer.cumulative_length.fill_(context)
        return model(tokens[:, None], past_key_values=static).logits[:, 0]

    def step(tokens: Tensor, batch: Batch, _: Any) -> Tensor:
        batch.lengths.fill_(context)
        return batch.step(tokens)

    fields: dict[str, Any] = (
        {"kernel": step, "beside_copy": requests == 1} if ours == "kiln" else {}
    )
    fields |= {"inputs": inputs, "bytes": bfloat16.itemsize * sum(count_weights(shape))}
    return case(f"decode-{requests}", shape, ours, "masked", run, **fields)


def prompt(shape: str, length: int, ours: str = "kiln") -> bench.Case:
    def inputs() -> list[Any]:
        model = models(shape).kiln
        tokens = torch.randint(model.config.vocab_size, (1, length))
        return [tokens, Batch(model, tokens.tolist(), room=0)]

    @torch.no_grad()
    def run(model: Any, tokens: Tensor, _: Batch) -> Any:
        return model(tokens, logits_to_keep=1).logits[:, 0]

    layers, head = count_weights(shape)
    fields: dict[str, Any] = {"kernel": lambda _, batch: batch.prefill()} if ours == "kiln" else {}
    fields |= {"bytes": bfloat16.itemsize * (layers + head), "flops": 2 * length * layers}
    return case(f"prompt-{length}", shape, ours, "causal", run, inputs=inputs, **fields)


def training(shape: str, sequences: int, length: int) -> bench.Case:
    """The layers' forward and backward passes. The error is that of their gradients, from f32."""

    def forward(model: Any, x: Tensor) -> Any:
        return model(inputs_embeds=x).last_hidden_state

    def gradients(call: Callable[..., Any], model: Any, x: Tensor, dy: Tensor) -> Any:
        return torch.autograd.grad(call(model, x), list(model.layers.parameters()), dy)

    def candidate(model: str, call: Callable[..., Any]) -> Callable[..., Any]:
        return lambda x, dy: gradients(call, getattr(models(shape), model).model, x, dy)

    def reference(x: Tensor, dy: Tensor) -> Any:
        exact = copy.deepcopy(models(shape).causal.model).float()
        return gradients(forward, exact, x.float(), dy.float())

    small, layers = shape == "small", count_weights(shape)[0]
    return bench.Case(
        f"use_kiln-compiled-{shape}-training-{sequences}x{length}",
        candidate("patched", forward if small else bench.compiled(forward)),
        inputs=lambda: list(torch.randn(2, sequences, length, SHAPES[shape][0], dtype=bfloat16)),
        outputs=list,
        reference=reference,
        tolerance=TOLERANCE,
        flops=6 * sequences * length * layers,
        bytes=3 * bfloat16.itemsize * layers,
        slow_peers={"compiled": candidate("causal", bench.compiled(forward))},
        small=small,
    )


def sizes(shape: str, ours: str = "kiln") -> list[bench.Case]:
    steps = [decode(shape, requests, ours) for requests in (1, 32)]
    return steps + [prompt(shape, length, ours) for length in (512, 8192)]


if __name__ == "__main__":
    cases = [decode("small", 2), prompt("small", 20), decode("small", 2, "eager")]
    cases += [training("small", 1, 24), *sizes("1b"), *sizes("8b"), *sizes("8b-4-layers", "eager")]
    # These are as slow to compile as their peers.
    if "--all-peers" in sys.argv:
        cases += [*sizes("8b-4-layers", "compiled"), training("8b-4-layers", 4, 2048)]
    bench.main("llama", cases)
