import shutil

import pytest
import safetensors.numpy

import jaxuda
from jaxuda.config.schema import MeshConfig
from jaxuda.models.backbone import load_backbone
from jaxuda.models.pretrained.hub import find_pretrained
from jaxuda.training.sentinels import emits_sentinels, sentinel_loss
from jaxuda.training.sharding import local_mesh
from tests.support import tiny

LITERAL = {"masking.blank": "_", "masking.separator": "|"}


def mesh():
    return local_mesh(MeshConfig(max_devices=1))


@pytest.fixture(scope="module")
def forgetful(tiny_folder, backbone, tmp_path_factory):
    """Like Flan-T5, it gives the sentinels very low scores."""
    folder = shutil.copytree(tiny_folder, tmp_path_factory.mktemp("forgetful") / "t5")
    tiny.write_tokenizer(folder, user_defined_symbols="|")
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    # One large feature in every state, on which only the sentinels' scores depend.
    tensors["shared.weight"][:, 0] = 100
    tensors["lm_head.weight"][:, 0] = 0
    tensors["lm_head.weight"][[*backbone.tokenizer.sentinels], 0] = -20
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def test_a_checkpoint_is_judged_by_its_weights(backbone, forgetful):
    assert emits_sentinels(backbone, mesh())
    assert not emits_sentinels(load_backbone(find_pretrained(str(forgetful))), mesh())


@pytest.mark.slow
def test_masking_is_literal_only_where_it_must_be(settings, tiny_folder, forgetful, tmp_path):
    def first_stage(folder, keys):
        keys = settings | {"model.name": str(folder), "train.steps": 1} | keys
        [run] = jaxuda.run(keys, tmp_path / str(len([*tmp_path.iterdir()])))
        return run["stages"][0]

    chosen, forced = first_stage(forgetful, {}), first_stage(forgetful, {"masking.sentinels": True})
    assert chosen["fingerprint"] == first_stage(forgetful, LITERAL)["fingerprint"]
    assert forced["losses"][0][1] > 2 * chosen["losses"][0][1]
    usual = (first_stage(tiny_folder, x)["fingerprint"] for x in ({}, {"masking.sentinels": True}))
    assert len(set(usual)) == 1


@pytest.mark.models
@pytest.mark.parametrize(
    ("name", "emits"), [("google-t5/t5-small", True), ("google/flan-t5-small", False)]
)
def test_real_checkpoints(name, emits):
    backbone = load_backbone(find_pretrained(name))
    assert emits_sentinels(backbone, mesh()) == emits
    assert not 5 < sentinel_loss(backbone, mesh()) < 30  # Far from the limit, on either side.
