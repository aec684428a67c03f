"""FEUDA (Uppaal, Li and Hu 2024): model the language of both domains, and classify the source."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp

from jaxuda.config.schema import MaskingConfig
from jaxuda.data.batches.sampling import Stream
from jaxuda.data.domains import Text, joined, pool
from jaxuda.data.text.masked_tokens import masked_tokens
from jaxuda.data.text.masking import masked_texts, next_token_examples
from jaxuda.data.text.word_ranking import ranking
from jaxuda.errors import UsageError
from jaxuda.methods.ramps import RAMPS
from jaxuda.methods.source_only import classification, supervised_loss
from jaxuda.methods.task import Task
from jaxuda.models.classifiers import HeadModel, Model
from jaxuda.models.families import family_of
from jaxuda.system.fingerprint import identity
from jaxuda.training.stage import Batches, Forward, Plan, Result, Scalar, Stage, Steps, Trained


def feuda(task: Task) -> Plan:
    return task.trained((yield from both_phases(task)))


def both_phases(task: Task) -> Steps[Result]:
    """Section 4: one phase after the other."""
    texts = task.source_texts + task.target_texts
    [adapted] = yield [language_modelling(task, "feuda_language", texts)]
    [result] = yield [classification(task, "feuda_classification", start=adapted)]
    return result


@identity("Joint")
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Joint:
    ramp: str = field(metadata={"static": True})


@identity("jaxuda.methods.udalm.mixed_loss")
def mixed_loss(
    model: Forward, batches: Batches, weight: float | Scalar, progress: Scalar
) -> tuple[Scalar, dict[str, Scalar]]:
    """λ * classification + (1 - λ) * language modelling."""
    labelled, language = (jnp.mean(model(batches[name]).nll) for name in ("source", "language"))
    terms = {"classification": labelled, "language": language}
    return weight * labelled + (1 - weight) * language, terms


@identity("jaxuda.methods.feuda.joint_loss")
def joint_loss(
    model: Forward, batches: Batches, options: Joint, progress: Scalar
) -> tuple[Scalar, dict[str, Scalar]]:
    """Appendix B: the mixed loss, with the λ of its ramp."""
    return mixed_loss(model, batches, RAMPS[options.ramp](progress), progress)


def feuda_joint(task: Task) -> Plan:
    """Appendix B: both tasks in one phase."""
    texts = task.source_texts + task.target_texts
    streams = {"source": task.labelled(), "language": language_stream(task, texts)}
    options = Joint(task.config.feuda_joint.ramp)
    [result] = yield [task.stage("feuda_joint", joint_loss, streams, options=options)]
    return task.trained(result)


def language_stream(task: Task, texts: Sequence[Text]) -> Stream:
    """Unlabelled text, with blanks to fill, masked tokens, or each next token to predict."""
    # Sorted, so that adapting A to B and B to A is one and the same stage.
    strings, masking = tuple(sorted(map(joined, texts))), task.config.masking
    ranked_by = () if masking.words == "random" else task.sources
    return task.shared(("language", strings, masking, ranked_by), lambda: _stream(task, strings))


def _stream(task: Task, strings: Sequence[str]) -> Stream:
    tokenizer, max_length = task.codec.tokenizer, task.codec.max_length
    masking, objective = task.config.masking, family_of(task.model.config).language_objective
    if objective == "next token":
        unused = ["words", "instruction", "separator"] + ["rate", "blank"] * (
            not masking.at_inference
        )
        _refuse(masking, unused, "predicts the next token and masks nothing")
        return task.stream(next_token_examples(strings, tokenizer, max_length))
    ranks = ranking(masking.words, pool(task.sources))
    if objective == "blanks":
        return task.stream(masked_texts(strings, tokenizer, masking, max_length, ranks))
    unused = ["instruction", "separator"] + ["blank"] * (not masking.at_inference)
    _refuse(masking, unused, "has a mask token of its own, and reads no instruction")
    return task.stream(masked_tokens(strings, tokenizer, masking.rate, max_length, ranks))


def _refuse(masking: MaskingConfig, keys: Sequence[str], reason: str) -> None:
    for key in keys:
        if getattr(masking, key) != getattr(MaskingConfig, key):
            raise UsageError(f"This model {reason}. Unset masking.{key}.")


def lacks_language(model: Model) -> str:
    """What a method that models language needs, if this model is not that."""
    if not model.config.language_head:
        what = "weights that predict tokens"
        if not family_of(model.config).answers_prompts:
            what = "head for masked language modelling"
        return f"the {what}, which this checkpoint lacks. Choose another model or method"
    if isinstance(model, HeadModel) and family_of(model.config).answers_prompts:
        return "a language model that answers a prompt: set model.classifier=prompt"
    return ""


def language_modelling(task: Task, name: str, texts: Sequence[Text]) -> Stage:
    return task.stage(name, supervised_loss, {"examples": language_stream(task, texts)})


def task_vectors(task: Task) -> Plan:
    """θ = θ_classify(source) + g * (θ_language(target) - θ_language(source)), from one start."""
    results = yield [
        classification(task, "task_vectors_classification"),
        language_modelling(task, "task_vectors_target", task.target_texts),
        language_modelling(task, "task_vectors_source", task.source_texts),
    ]
    scale = task.config.task_vectors.scale
    params = jax.tree.map(
        lambda classify, target, source: classify + scale * (target - source),
        *(result.params for result in results),
    )
    return Trained(task.model, params)
