"""The text generator of examples/llama, beside the Hugging Face model."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, StaticCache

from kiln.bench.case import relative_error
from llama.generate import generate
from llama.llama import random_model, use_kiln
from llama.model import PAGE, Batch, Llama, check_config

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WHERE = pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def from_hub(loader, **settings):
    try:
        return loader.from_pretrained(SMOL, **settings)
    except OSError:
        pytest.skip(f"cannot download {SMOL}")


@torch.no_grad()
def last_logits(model, sequences):
    return torch.stack([model(torch.tensor([tokens])).logits[0, -1] for tokens in sequences])


def assert_follows(original, prompts, steps, where, margin=1.0):
    """Decodes the f32 model's greedy tokens, and gives Kiln's own choices and those."""
    exact = copy.deepcopy(original).float()
    batch = Batch(Llama(original, where), prompts, room=steps)
    ours, right, theirs = [batch.prefill().cpu()], [], []
    for step in range(steps + 1):
        right.append(last_logits(exact, prompts))
        theirs.append(last_logits(original, prompts))
        tokens = right[-1].argmax(1)
        prompts = [[*prompt, token] for prompt, token in zip(prompts, tokens.tolist(), strict=True)]
        if step < steps:
            ours.append(batch.step(tokens.to(where)).cpu())
    ours, right, theirs = map(torch.stack, (ours, right, theirs))
    assert relative_error(ours, right) <= margin * relative_error(theirs, right)
    return ours.argmax(2), right.argmax(2)


@WHERE
def test_a_real_model_is_as_near_to_f32_as_the_original(where):
    original = from_hub(AutoModelForCausalLM, dtype=torch.bfloat16)
    prompt = from_hub(AutoTokenizer)("The capital of France is")["input_ids"]
    ours, right = assert_follows(original, [prompt], 2, where)
    assert torch.equal(ours, right)


@WHERE
def test_unequal_prompts_cross_a_page(where):
    prompts = [torch.randint(256, (length,)).tolist() for length in (PAGE - 1, 1, 20)]
    assert_follows(random_model(128, 2, "cpu"), prompts, 2, where, margin=1.1)


@WHERE
def test_generation_is_greedy_step_by_step_and_stops(where):
    model, prompts = Llama(random_model(128, 1, "cpu"), where), [[5, 6, 7], [8]]
    batch = Batch(model, prompts, room=4)
    tokens = [batch.prefill().argmax(1)]
    for _ in range(4):
        tokens.append(batch.step(tokens[-1]).argmax(1))
    first, second = torch.stack(tokens, 1).tolist()
    stop = first[2]
    expected = [row[: row.index(stop)] if stop in row else row for row in (first, second)]
    generation = generate(model, prompts, 5, [stop], temperature=0)
    assert generation.tokens == expected
    assert generation.tokens_per_second > 0


def test_the_script_reads_a_folder(tmp_path):
    from_hub(AutoTokenizer).save_pretrained(tmp_path)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 1}
    config = LlamaConfig(vocab_size=49152, num_hidden_layers=1, **sizes)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    script = Path(__file__).parents[2] / "examples/llama/generate.py"
    options = ["--tokens=3", "--temperature=0.7", "--top-p=0.9"]
    command = [sys.executable, script, tmp_path, "Hello", "And a second one", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "\n> And a second one\n" in done.stdout
    assert done.stdout.endswith(" tokens a second\n")


def test_refusals():
    with pytest.raises(ValueError, match="no biases"):
        check_config(LlamaConfig(attention_bias=True))
    model = Llama(random_model(128, 1, "cpu"), "cpu")
    for prompts, message in [([[1], []], "needs a token"), ([[256]], "outside the model's")]:
        with pytest.raises(ValueError, match=message):
            generate(model, prompts, 1)
    with pytest.raises(ValueError, match="2048 tokens at most"):
        generate(model, [[1, 2]], 2048)


@torch.no_grad()
def test_use_kiln_takes_padding_and_a_static_cache():
    original = random_model(128, 1, "cpu")
    tokens, mask = torch.randint(256, (2, 7)), torch.tensor([[1] * 7, [0] * 3 + [1] * 4])

    def logits(model):
        cache = StaticCache(model.config, max_cache_len=16)
        model(tokens[:, :6], attention_mask=mask[:, :6], past_key_values=cache)
        return model(tokens[:, 6:], attention_mask=mask, past_key_values=cache).logits

    assert relative_error(logits(use_kiln(copy.deepcopy(original))), logits(original)) < 2e-2


@torch.no_grad()
@pytest.mark.parametrize("name", ["self_attn.v_proj", "mlp.down_proj"])
def test_use_kiln_heeds_an_adapter_that_is_added_later(name):
    original, tokens = random_model(128, 1, "cpu"), torch.randint(256, (2, 7))
    ours = use_kiln(copy.deepcopy(original))
    for block in (original.model.layers[0], ours.model.layers[0]):
        adapter = torch.nn.Sequential(block.get_submodule(name), torch.nn.ReLU())
        adapter.weight = adapter[0].weight
        block.set_submodule(name, adapter)
    assert relative_error(ours(tokens).logits, original(tokens).logits) < 2e-2


@torch.no_grad()
def test_use_kiln_compiles_whole_with_kilns_attention():
    model, called = use_kiln(random_model(128, 1, "cpu")), []

    def backend(graph, _):
        called.extend(str(node.target) for node in graph.graph.nodes)
        return graph

    tokens = torch.randint(256, (2, 7))
    logits = torch.compile(model, fullgraph=True, backend=backend)(tokens).logits
    assert torch.equal(logits, model(tokens).logits)
    assert any("attention_forward" in name for name in called)
