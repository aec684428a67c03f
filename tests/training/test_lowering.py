"""Each kind of step lowers for a TPU, on a mesh of several devices. It says nothing of speed."""

import jax
import pytest

from jaxuda.commands.bench import kinds_of_stage, stages_like
from jaxuda.commands.dry_run import plan_dry_run
from jaxuda.config.freeze import freeze
from jaxuda.training.sizing import step_shapes
from jaxuda.training.stacking import Stack

pytestmark = pytest.mark.slow

FUSED = {"model.attention": "fused"}
FULL = {"model.peft": "none"}


@pytest.mark.parametrize(
    ("method", "family", "keys"),
    [
        ("feuda", "tiny", {"train.microbatches": 2}),
        ("feuda_joint", "gpt2", FUSED | {"model.peft": "lora"}),
        ("mmd", "tiny", {"model.remat": True}),
        ("mmd", "bert", {"alignment.schedule": "two_phase"}),
        ("jan", "gpt2", FUSED),
        ("wasserstein", "bert", {"model.peft": "adapter"}),
        ("dann", "bert", {}),
        ("m3sda", "bert", FULL),
        ("mdda", "bert", FULL),
        ("cepc", "bert", FULL | FUSED | {"cepc.lambdas": [1]}),
    ],
)
def test_every_step_of_a_method(request, settings, files, method, family, keys):
    own = {"method": method, "model.name": request.getfixturevalue(f"{family}_folder")}
    own |= {"data.source": files, "data.max_length": 48, "model.dtype": "bfloat16"}
    [group] = plan_dry_run(freeze(settings | own | keys), "tpu")
    for kind in kinds_of_stage(group):
        stack = Stack(stages_like(kind, 4), jax.devices(), fsdp=2, given_steps_per_call=2)
        if kind[0].name.startswith("mdda_"):  # They start from an earlier stage's heads.
            stack = stack.with_stages(kind[:1] * 4)
        arguments = step_shapes(stack, group.backbone.frozen)
        exported = jax.export.export(stack.step_function(), platforms=["tpu"])(*arguments)
        assert (exported.platforms, exported.nr_devices) == (("tpu",), 8)
        assert ("tpu_custom_call" in exported.mlir_module()) == ("model.attention" in keys)
