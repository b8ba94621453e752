import subprocess
import sys

import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

from examples.python import attention, chat, minilm, perplexity


def test_minilm_agrees_with_pytorch():
    done = subprocess.run([sys.executable, minilm.__file__], capture_output=True, text=True)
    if done.returncode == minilm.NO_MODEL:
        pytest.skip(done.stderr.splitlines()[-1])
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(": agrees") == 3


def test_a_real_model_answers_after_it_is_quantised_saved_and_reloaded(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["chat.py"])
    status, printed = chat.main(), capsys.readouterr()
    if status == chat.NO_MODEL:
        pytest.skip(printed.err.splitlines()[-1])
    assert "Quantised 210 weights to nvfp4" in printed.err
    assert "Paris" in printed.out


@pytest.mark.gpu
@pytest.mark.parametrize(("heads", "length"), [(1, 1), (2, 0), (3, 300), (70, 640)])
def test_attention_agrees_with_pytorch(heads, length):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("it needs a Hopper GPU")
    torch.manual_seed(0)
    q, k, v = torch.randn(length, 3, heads, 128, device="cuda").bfloat16().permute(1, 2, 0, 3)
    exact = torch.nn.functional.scaled_dot_product_attention(q.double(), k.double(), v.double(), is_causal=True)
    torch.testing.assert_close(attention.attention(q, k, v).double(), exact, rtol=2**-7, atol=2**-7)


SMALL = {
    "vocab_size": 99,
    "hidden_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "initializer_range": 0.2,
}


@pytest.mark.parametrize(
    ("build", "layers"),
    [
        (lambda: GPT2LMHeadModel(GPT2Config(**SMALL)), 4),
        (lambda: LlamaForCausalLM(LlamaConfig(intermediate_size=96, **SMALL)), 7),
    ],
    ids=["Conv1D", "Linear"],
)
def test_a_quantised_model_has_the_perplexity_of_its_decoded_weights(build, layers):
    torch.manual_seed(0)
    model, tokens = build().eval(), torch.randint(99, (40,))
    original, quantized = perplexity.perplexity(model, tokens), perplexity.quantized(model, "nvfp4", None)
    swapped = {name: one for name, one in quantized.named_modules() if isinstance(one, perplexity.QuantizedLinear)}
    assert len(swapped) == layers
    for name, layer in swapped.items():
        plain, values = model.get_submodule(name), layer.weight.dequantize(torch.float32)
        plain.weight.data = values if isinstance(plain, torch.nn.Linear) else values.T
    assert perplexity.perplexity(quantized, tokens) == pytest.approx(perplexity.perplexity(model, tokens), rel=3e-3)
    assert perplexity.perplexity(quantized, tokens) != pytest.approx(original, rel=3e-3)
