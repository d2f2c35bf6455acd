"""Architectures from `transformers`, with small random weights, against PyTorch."""

import pytest

import saturant as st
from tests.frontends.torch.checking import assert_same, check, needed, torch

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::saturant.torch.EagerWarning")]

ENCODER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
ENCODER["intermediate_size"] = 48
TEXT = {**ENCODER, "vocab_size": 99}
DECODER = {**TEXT, "num_key_value_heads": 2, "use_cache": False}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
ARCHITECTURES = {
    "bert": TEXT,
    "distilbert": {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 48, "vocab_size": 99},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "vocab_size": 99, "use_cache": False},
    "llama": DECODER,
    "gpt_neox": {**TEXT, "use_cache": False},
    "t5": {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4, "vocab_size": 99},
    "vit": {**ENCODER, "image_size": 32, "patch_size": 8},
    "swin": {"image_size": 32, "embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 4},
    "resnet": {**STAGES, "embedding_size": 8},
    "convnext": {**STAGES, "num_stages": 2},
}


class Hidden(torch.nn.Module):
    """A model's last hidden state."""

    def __init__(self, name, settings):
        super().__init__()
        transformers = needed("transformers")
        torch.manual_seed(0)
        kind = transformers.AutoModelForTextEncoding if name == "t5" else transformers.AutoModel
        self.model = kind.from_config(transformers.AutoConfig.for_model(name, **settings)).eval()

    def forward(self, x, mask=None):
        keywords = {} if mask is None else {"attention_mask": mask}
        return self.model(x, **keywords).last_hidden_state

    def arguments(self, batch, length):
        if self.model.main_input_name == "pixel_values":
            return (torch.randn(batch, 3, 32, 32),)
        used = torch.randint(1, length + 1, (batch, 1))
        return torch.randint(99, (batch, length)), (torch.arange(length) < used).long()


@pytest.mark.parametrize("name", ARCHITECTURES)
@torch.no_grad()
def test_through_torch_compile(name):
    torch.compiler.reset()
    model = Hidden(name, ARCHITECTURES[name])
    fast = torch.compile(model, backend="saturant", fullgraph=True)
    for sizes in ((2, 9), (3, 14), (5, 6)):  # The second call makes the sizes dynamic.
        args = model.arguments(*sizes)
        assert_same(fast(*args), model(*args), 1e-4)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_as_a_module(name):
    model = Hidden(name, ARCHITECTURES[name])
    calls = (model.arguments(*sizes) for sizes in ((2, 9), (3, 14), (1, 1)))
    check(model, *calls, target="cpu", tolerance=1e-4)


@pytest.mark.parametrize("name", ["bert", "gpt2", "llama"])
@torch.no_grad()
def test_one_text_or_one_token_without_a_mask_and_as_an_exported_program(name):
    model = Hidden(name, ARCHITECTURES[name])
    calls = [model.arguments(*sizes) for sizes in ((2, 9), (1, 5), (3, 1), (1, 1))]
    check(model, *(args[:1] for args in calls), tolerance=1e-4)
    sizes = [dict.fromkeys((0, 1), torch.export.Dim.AUTO)] * 2
    exported = torch.export.export(model, calls[0], dynamic_shapes=sizes)
    program = st.compile(exported, target="reference")
    for args in calls:
        assert_same(program(*args), model(*args), 1e-4)


def test_minilms_architecture_at_full_size():
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 12}
    model = Hidden("bert", {**sizes, "num_hidden_layers": 6})
    calls = (model.arguments(*sizes) for sizes in ((1, 128), (3, 37), (1, 1)))
    check(model, *calls, target="cpu", tolerance=1e-4)
