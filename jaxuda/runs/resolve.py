"""Builds a run's config: what the user left open comes from its folder, or is chosen for it."""

import contextlib
import itertools
import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxuda.config.freeze import SPANNED_BY, flatten, freeze, is_method_file, override, swept_keys
from jaxuda.config.limits import check_limits
from jaxuda.config.options import without_strangers
from jaxuda.config.schema import KEYS, Config, is_option, keys_that_change
from jaxuda.config.sweep import runs_of
from jaxuda.data.loading import PAIRINGS, spell_out_pairs
from jaxuda.runs import start_from
from jaxuda.runs.defaults.recipes import STEADY_CEPC, with_presets
from jaxuda.runs.inputs import Inputs
from jaxuda.system import hosts, run_files
from jaxuda.system.lock import locked
from jaxuda.system.run_files import Choices
from jaxuda.system.storage import as_folder

logger = logging.getLogger(__name__)


class Experiment(NamedTuple):
    """A config with every key decided, ready to run in its folder."""

    config: Config
    workdir: Path
    inputs: Inputs
    choices: Choices | None = None


def configure(settings: Any, changes: Mapping[str, Any]) -> Config:
    """`settings` with `changes` on top, and with the pairs that a word like `every_pair` means."""
    sides = {key: changes[key] for key in ("data.source", "data.target") if key in changes}
    whole = freeze(override(settings, {k: x for k, x in changes.items() if k not in sides}))
    if any(target in PAIRINGS for _, target in whole.sweep.pairs):
        config = freeze(override(flatten(whole) | {"sweep.pairs": spell_out_pairs(whole)}, sides))
    else:
        config = freeze(override(settings, changes))
    if "method" not in changes or not any(map(is_option, [*flatten(config), *config.sweep.grid])):
        return config
    check_limits(config)
    return without_strangers(config, flatten(changes).keys())


def resolve_config(config: Config, given: Collection[str], workdir: Path) -> Experiment:
    """`given` has the keys that the user set."""
    _check_limits(config, workdir)
    config, choices = _begun(config, given, workdir) or (config, None)
    return Experiment(config, workdir, Inputs(), choices)


def resolve_adapt(
    settings: Mapping[str, Any],
    given: Collection[str],
    workdir: Path | None,
    inputs: Inputs,
    weights: bool = True,
) -> Experiment:
    """With the defaults of `adapt`. A folder keeps its choices, so it resumes on other hardware.

    Without `weights`, no backbone is tried, and an encoder is assumed.
    """
    keys = with_presets(settings)
    found = Experiment(freeze(keys), workdir or Path(), inputs)
    _check_limits(found.config, workdir)
    if workdir and (begun := _begun(found.config, given, workdir)):
        return found._replace(config=begun[0], choices=begun[1])
    runs = [run.config for run in runs_of(found.config)]
    if not (autos := [run for run in runs if run.method in ("auto", "linear_probe")]):
        return found
    left_open = sorted(key for key, facts in KEYS.items() if facts.open_to_auto and key not in keys)
    problem = inputs.problem(autos[0])

    def choose() -> Choices:
        # Late: a finished `adapt` needs no JAX.
        from jaxuda.runs.defaults.backbone_choice import choose_settings

        methods = {run.method for run in runs}
        values, reasons = choose_settings(
            keys, autos[0], problem, methods, inputs.backbones, weights
        )
        chosen = {key: value for key, value in values.items() if key in left_open}
        return {"keys": left_open, "values": chosen, "reasons": reasons}

    # A folder that cannot be used should be refused before any download.
    with locked(workdir) if workdir and weights else contextlib.nullcontext():
        choices = hosts.on_first(choose)
    return found._replace(config=freeze(choices["values"] | keys), choices=choices)


def _check_limits(config: Config, workdir: Path | None) -> None:
    stored = hosts.on_first(_stored, workdir) if workdir else None
    check_limits(config, stored and freeze(stored[0]))


def _begun(
    config: Config, given: Collection[str], workdir: Path
) -> tuple[Config, Choices | None] | None:
    """As its own folder has it or, in a new one, as the run that it starts from does."""
    if config.start_from:
        start_from.check_apart(as_folder(config.start_from), workdir)
    if (resumed := _resumed(config, given, workdir)) or not config.start_from:
        return resumed
    hosts.on_first(start_from.check_finished, earlier := as_folder(config.start_from))
    own = [*start_from.OWN_KEYS, *(key for key in KEYS if key.startswith("sweep."))]
    own += [*STEADY_CEPC] * ("cepc.recipe" in given)  # A named recipe is taken whole.
    return _resumed(config, {*given, *own}, earlier)


def _resumed(
    config: Config, given: Collection[str], workdir: Path
) -> tuple[Config, Choices | None] | None:
    """The config to go on with, and what `auto` chose at the start. None for a new folder.

    A given key keeps its value, so that the folder's guard can refuse one that differs.
    """
    if (found := hosts.on_first(_stored, workdir)) is None:
        return None
    stored, choices = freeze(found[0]), found[1]
    ours, theirs = flatten(config), flatten(stored)
    kept = {*given, *keys_that_change("per job")}
    if config.model.dtype == "auto":
        kept.discard("model.dtype")
    limit = (config if "mesh.max_devices" in kept else stored).mesh.max_devices
    if stored.mesh.fsdp > 1 and _devices(limit) % stored.mesh.fsdp:  # It has moved to others.
        kept.add("mesh.fsdp")
    taken = {k: value for k, value in theirs.items() if k not in kept and value != ours.get(k, ...)}
    if stored.is_sweep:
        spanned = {*SPANNED_BY, "data.source", *swept_keys(stored)} & kept
        alone, swept = (_honoured(freeze(ours | more), spanned) for more in ({}, taken))
        if alone - swept:  # The folder's sweep would override a given key without a word.
            taken = {key: value for key, value in taken.items() if not key.startswith("sweep.")}
    chosen = {"model.dtype", *(choices["keys"] if choices else ())}
    if noted := [f"{key}={value}" for key, value in taken.items() if key not in chosen]:
        logger.info("As in %s: %s.", workdir / run_files.CONFIG, ", ".join(noted))
    return freeze(ours | taken), choices


def _honoured(config: Config, keys: Collection[str]) -> set[str]:
    """Those of the keys whose value some run of the config has."""
    own, runs = flatten(config), [flatten(run.config) for run in runs_of(config)]
    return {key for key in keys if any(run.get(key) == own.get(key) for run in runs)}


def _devices(most_of_each: int | None) -> int:
    import jax  # Late: a finished folder needs no JAX.

    return len(jax.local_devices()[:most_of_each]) * jax.process_count()


def _stored(workdir: Path) -> tuple[dict[str, Any], Choices | None] | None:
    if not (workdir / run_files.CONFIG).exists():
        return None
    record = run_files.read_record(workdir)
    return flatten(record.config), record.choices


def warn_of_unread(changes: Any, config: Config) -> None:
    """Looks only at one command's `changes`: a config file has keys for its baselines too."""
    runs, defaults = [run.config for run in runs_of(config)], flatten(Config())
    for key in itertools.filterfalse(is_option, flatten(changes)):
        is_changed = (flatten(run)[key] != defaults[key] for run in runs)
        if not any(reads(run, key) for run in runs) and any(is_changed):
            methods = ", ".join(dict.fromkeys(run.method for run in runs))
            readers = ", ".join(KEYS[key].read_by)
            logger.warning("%s has no effect on %s. It is for %s.", key, methods, readers)


def reads(run: Config, key: str) -> bool:
    if not (readers := KEYS[key].read_by) or is_method_file(run.method):
        return True
    if run.masking.at_inference and key in ("masking.rate", "masking.blank"):
        return True
    return run.method in readers or (run.self_trains_after_feuda and "feuda" in readers)
