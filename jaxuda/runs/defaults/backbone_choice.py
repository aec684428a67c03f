"""The backbone and the budget that suit a problem and the hardware."""

import dataclasses
import logging
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from scipy import special

from jaxuda.config.freeze import freeze, swept_keys
from jaxuda.config.schema import Config, ModelConfig
from jaxuda.data.domains import Domain, Text, joined, pool
from jaxuda.data.problem import Problem
from jaxuda.data.text.tokenizer import Tokenizer
from jaxuda.errors import UsageError
from jaxuda.methods import entry_of
from jaxuda.methods.language import lacks_language
from jaxuda.models.assembly import build_classifier, is_worded
from jaxuda.models.backbone import PRESETS, abstract_backbone
from jaxuda.models.classifiers import HeadModel
from jaxuda.models.families import family_of
from jaxuda.models.pretrained.checkpoint import read_config
from jaxuda.runs.defaults import recipes
from jaxuda.runs.defaults.recipes import ENCODER, MULTILINGUAL, PROMPTED
from jaxuda.training.backbones import Backbones
from jaxuda.training.inference import infer
from jaxuda.training.sharding import local_mesh

logger = logging.getLogger(__name__)

_SAMPLED_TEXTS = 1000
_ENGLISH = 0.6  # The share of known words. English has about 0.9, and French 0.4.
_ROWS, _FOLDS = 256, 5  # Of the probe.
_MOST_LABELS = 10  # A prompt runs its decoder once for each.
_UNTRIED = "no backbone is tried here: a real run may find that another does better"


def choose_settings(
    given: Mapping[str, Any],
    config: Config,
    problem: Problem,
    methods: Collection[str],
    backbones: Backbones,
    weights: bool,
) -> tuple[dict[str, Any], list[str]]:
    """Values for config keys, and the reasons. `config` is `given`, with the defaults."""
    on_cpu = jax.default_backend() == "cpu"
    budget, hardware = (recipes.CPU, "a CPU") if on_cpu else (recipes.ACCELERATOR, "an accelerator")
    values: dict[str, Any] = {"data.max_length": budget.max_length}
    reasons, name, swept = [], config.model.name, swept_keys(freeze(given))
    if "model.name" not in given.keys() | swept:
        kind, why = _kind(freeze(values | dict(given)), problem, methods, backbones, weights)
        values["model.name"] = name = budget.backbones[kind]
        reasons.append(f"auto chose {name}, as {why}.")

    most_steps = budget.most_steps
    if not swept & {"model.name", "model.peft"}:  # No one recipe suits them all.
        shape = PRESETS.get(name) or read_config(backbones.find(name, config.model.revision, False))
        values |= family_of(shape).tuning(shape, given.get("model.peft")) | recipes.AUTO_TUNING
        if not family_of(shape).answers_prompts:
            most_steps = budget.most_encoder_steps
            values["data.max_length"] = min(budget.max_length, shape.positions or budget.max_length)
    if not given.keys() & {"train.steps", "train.epochs"} and "train.epochs" not in swept:
        batch_size = freeze(values | dict(given)).train.batch_size
        rows = sum(min(len(one), config.data.shots or len(one)) for one in problem.sources)
        steps = recipes.steps_for(rows, len(problem.labels), batch_size, most_steps)
        if any(entry_of(method).fine_tunes for method in methods):
            reasons.append(
                f"auto chose {steps} steps of {batch_size} texts, for {rows} source rows on "
                f"{hardware}. --steps changes that."
            )
        values["train.steps"] = steps
    return {"train.steps": None} | values, reasons


def _kind(
    config: Config, problem: Problem, methods: Collection[str], backbones: Backbones, weights: bool
) -> tuple[str, str]:
    needs = {entry_of(name).lacks for name in methods}
    has_prompt = is_worded(config.prompt) or config.model.classifier == "prompt"
    if has_prompt or lacks_language in needs or config.self_training.after_feuda:
        return PROMPTED, "the config asks for a prompt"
    if config.model.revision:
        raise UsageError("model.revision needs the model's name. Give it with --model.")

    source, small = pool(problem.sources), recipes.CPU.backbones
    try:
        files = backbones.find(small[ENCODER], weights=False)
    except UsageError as error:
        if not weights:
            return ENCODER, _UNTRIED
        raise UsageError(
            f"auto needs a model to start from. Name one with --model. {error}"
        ) from error
    known = min(_known_words(files.tokenizer(), x) for x in (source.texts, problem.target_texts))
    if known < _ENGLISH:
        return MULTILINGUAL, f"an English vocabulary has only {known:.0%} of one domain's words"
    pools = config.model.pooling != ModelConfig.pooling or config.model.prefix
    if config.model.classifier == "head" or pools:
        return ENCODER, "the config asks for a head"
    if len(problem.labels) > _MOST_LABELS:
        return ENCODER, f"{len(problem.labels)} labels are too many for a prompt"
    if not weights:
        return ENCODER, _UNTRIED
    if (rows := probe_rows(source)) is None:
        return ENCODER, "the source has too few rows to compare backbones on"

    logger.info("Trying two small backbones, untrained, on %d source rows.", len(rows))
    try:
        prompted = probe(small[PROMPTED], config, rows, backbones)
    except UsageError as error:
        return ENCODER, f"a prompt cannot be used ({str(error).partition('. ')[0].rstrip('.')})"
    encoder = probe(small[ENCODER], config, rows, backbones)
    scores = f"{prompted:.0%} with a prompt and {encoder:.0%} with an encoder's vectors"
    why = f"balanced accuracy on {len(rows)} source rows, before any tuning, is {scores}"
    return (PROMPTED if prompted > encoder else ENCODER), why


def _known_words(tokenizer: Tokenizer, texts: Sequence[Text]) -> float:
    """The share of words that are one token. Short ones are in any language."""
    rows = np.random.default_rng(0).permutation(len(texts))[:_SAMPLED_TEXTS]
    # Not handles, hashtags or addresses.
    words = (word for row in rows for word in joined(texts[row]).split())
    plain = " ".join(word for word in words if not re.search("[@#/_]", word))
    spelt = tokenizer.sequences(re.findall(r"[^\W\d]{4,}", plain))
    known = [len(ids) == 1 and ids[0] != tokenizer.unknown for ids in spelt]
    return float(np.mean(known)) if known else 1.0


def probe_rows(source: Domain) -> Domain | None:
    """As many of each class, of those with a row for each fold. None if under two have."""
    labels = np.array(source.labels)
    common = sorted(label for label, count in Counter(source.labels).items() if count >= _FOLDS)
    if len(common) < 2:
        return None
    rng, each = np.random.default_rng(0), _ROWS // len(common)
    drawn = [rng.permutation(np.flatnonzero(labels == label))[:each] for label in common]
    return source.take(np.concatenate(drawn))


def probe(name: str, config: Config, rows: Domain, backbones: Backbones) -> float:
    """The balanced accuracy of a linear model on an encoder's vectors, or on a prompt's scores."""
    # Late: `check` tries no backbone, and these take seconds.
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, StandardScaler

    config = dataclasses.replace(config, model=ModelConfig(name))
    backbone = abstract_backbone(backbones.find(name, weights=False), config.model)
    labels, pairs = sorted(set(rows.labels)), not isinstance(rows.texts[0], str)
    model, codec = build_classifier(backbone, config, labels, pairs)
    mesh = local_mesh(config.mesh)
    frozen = backbones.load(backbone, backbones.find(name), mesh).frozen
    found = infer(model, frozen, model.init(frozen, 0), codec.unlabelled(rows.texts), mesh)

    is_head = isinstance(model, HeadModel)
    inputs = found.features if is_head else special.log_softmax(found.scores, axis=1)
    # A squared length of 10 sets the penalty, whose own argument scikit-learn is renaming.
    shrink = FunctionTransformer(lambda x: x * (10 / x.shape[1]) ** 0.5)
    linear = LogisticRegression(class_weight="balanced", max_iter=1000)
    steps = make_pipeline(StandardScaler(), shrink, linear)
    scores = cross_val_score(steps, inputs, rows.labels, cv=_FOLDS, scoring="balanced_accuracy")
    return float(scores.mean())
