import pytest

from jaxuda.commands.dry_run import plan_dry_run
from jaxuda.config.freeze import flatten, freeze
from jaxuda.config.schema import Config
from jaxuda.methods import METHODS, lacks_head, reads
from tests.support.processes import adapt_flags
from tests.support.resolving import prepare_run

CHANGED = {
    "alignment.weight": 0.3,
    "alignment.features": "logits",
    "alignment.schedule": "two_phase",
    "alignment.kernel_scales": [3.0],
    "alignment.quartic_coral": True,
    "alignment.critic_learning_rate": 0.5,
    "cepc.recipe": "released",
    "auto.teachers": ["nowhere"],
    "cepc.lambdas": [0.5],
    "cepc.given_lambdas": [0.5],
    "cepc.selection": "meta_target",
    "cepc.ramp": True,
    "cepc.alpha": 0.1,
    "cepc.teachers": "stored",
    "cepc.use_capacity": False,
    "cepc.use_cost": False,
    "cepc.use_medium": False,
    "feuda_joint.ramp": "linear",
    "masking.rate": 0.5,
    "masking.words": "informative",
    "masking.instruction": "good",
    "masking.blank": "_",
    "masking.separator": ",",
    "masking.sentinels": False,
    "self_training.rounds": 2,
    "self_training.share": 0.1,
    "self_training.anchor": {"positive": 0.1},
    "self_training.loosen": False,
    "self_training.after_feuda": True,
    "task_vectors.scale": 2.0,
    "udalm.weight": 0.2,
}


@pytest.mark.parametrize("method", METHODS)
def test_keys_said_to_have_no_effect_change_no_stage(
    method, settings, bert_folder, files, tmp_path
):
    keys = settings | {"method": method, "cepc.lambdas": [1.0]}
    if METHODS[method].lacks is lacks_head:
        other = tmp_path / "other.csv"
        other.write_text("".join(files[0].read_text().splitlines(keepends=True)[:-1]))
        keys |= {"model.name": bert_folder, "data.source": [files[0], other]}

    def stages(changes):
        [group] = plan_dry_run(freeze(keys | changes), "cpu")
        return list(group.needed_by)

    unread = {key: CHANGED[key] for key in flatten(Config()) if not reads(freeze(keys), key)}
    assert unread
    assert stages(unread) == stages({}) != []


@pytest.mark.parametrize(
    ("keys", "changes", "warns"),
    [
        ({"method": "auto"}, {"masking.rate": 0.3}, True),
        ({"method": "auto"}, {"masking.rate": 0.15}, False),
        (
            {"method": "self_training", "self_training.after_feuda": True},
            {"masking.rate": 0.3},
            False,
        ),
        ({"method": "mmd", "masking.at_inference": "random"}, {"masking.rate": 0.3}, False),
        ({"method": "mmd"}, {"masking": {"at_inference": "random"}}, False),
        ({"method": "mine.py"}, {"alignment.weight": 3}, False),
        ({"method": "cepc", "alignment.weight": 3}, {"seed": 1}, False),
        ({"sweep.methods": "source_only,cepc"}, {"cepc.alpha": 0}, False),
        ({"sweep.methods": "source_only,cepc"}, {"alignment": {"weight": 3}}, True),
    ],
)
def test_only_a_change_that_no_run_reads_is_warned_of(keys, changes, warns, caplog, tmp_path):
    prepare_run(keys | {"auto.teachers": []}, flatten(changes), tmp_path)
    assert len(caplog.records) == warns


def test_the_command_names_the_key_and_its_method(settings, command, tmp_path):
    flags = adapt_flags(settings | {"cepc.recipe": "released"}, tmp_path)
    status, _, said = command(*flags, "--dry_run")
    assert status == 0
    assert "warning: cepc.recipe has no effect on feuda. It is for cepc." in said
