import json
import shutil
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from flax import serialization
from flax.traverse_util import unflatten_dict

from jaxuda.errors import UsageError
from jaxuda.models.backbone import load_backbone
from jaxuda.models.pretrained.hub import find_pretrained


def save_msgpack(tensors, path):
    """As transformers 4 laid out its Flax models."""
    flat = {}
    for name, tensor in tensors.items():
        module = name.removesuffix(".weight")
        if module.endswith(("shared", "relative_attention_bias")):
            flat[f"{module}.embedding"] = tensor
        elif tensor.ndim == 2:
            flat[f"{module}.kernel"] = tensor.T
        else:
            flat[name] = tensor
    path.write_bytes(serialization.msgpack_serialize(unflatten_dict(flat, sep=".")))


def save_bin(tensors, path):
    import torch

    def convert(x):
        return torch.tensor(x.astype(np.float32)).to(getattr(torch, x.dtype.name))

    torch.save({name: convert(x) for name, x in tensors.items()}, path)


SAVERS = {
    "model.safetensors": safetensors.numpy.save_file,
    "flax_model.msgpack": save_msgpack,
    "pytorch_model.bin": save_bin,
}


@pytest.fixture
def tensors(tiny_folder, tmp_path):
    """The tiny model's weights, with all else of its folder in `tmp_path`."""
    shutil.copytree(tiny_folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "model.safetensors").unlink()
    return safetensors.numpy.load_file(tiny_folder / "model.safetensors")


def load(folder):
    return load_backbone(find_pretrained(str(folder)))


@pytest.mark.parametrize("file", SAVERS)
@pytest.mark.parametrize(("shards", "dtype"), [(1, jnp.float32), (2, jnp.bfloat16)])
def test_every_format_gives_the_same_weights(backbone, tensors, tmp_path, file, shards, dtype):
    tensors["encoder.embed_tokens.weight"] = tensors["shared.weight"].copy()
    parts = [file] if shards == 1 else [file.replace(".", f"-{n}-of-2.") for n in (1, 2)]
    homes = {name: parts[i % shards] for i, name in enumerate(tensors)}
    for part in parts:
        own = {name: x.astype(dtype) for name, x in tensors.items() if homes[name] == part}
        SAVERS[file](own, tmp_path / part)
    if shards > 1:
        (tmp_path / f"{file}.index.json").write_text(json.dumps({"weight_map": homes}))
    expected = jax.tree.map(lambda x: x.astype(dtype).astype(jnp.float32), backbone.frozen)
    jax.tree.map(np.testing.assert_array_equal, load(tmp_path).frozen, expected)


def test_pytorch_is_needed_only_when_there_is_no_other_format(tensors, tmp_path, monkeypatch):
    save_bin(tensors, tmp_path / "pytorch_model.bin")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UsageError, match="pip install torch"):
        load(tmp_path)
    save_msgpack(tensors, tmp_path / "flax_model.msgpack")
    assert load(tmp_path).frozen["embed"]["embedding"].shape == (704, 16)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda tensors: tensors.pop("lm_head.weight"), "lack lm_head.weight"),
        (lambda tensors: tensors.update({"shared.weight": np.ones((3, 3))}), "shape of shared"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tensors, tmp_path, spoil, message):
    spoil(tensors)
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(UsageError, match=message):
        load(tmp_path)


@pytest.mark.parametrize("file", SAVERS)
def test_a_file_that_was_cut_short_is_named(tensors, tmp_path, file):
    SAVERS[file](tensors, tmp_path / file)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:5000])
    with pytest.raises(UsageError, match=f"Cannot read the weights in .*{file}"):
        load(tmp_path)
