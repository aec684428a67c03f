"""The stages that are timed, on a CPU with small models or on a GPU with the papers' shapes."""

import functools
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict

import jaxuda
from jaxuda.commands.bench import kinds_of_stage, stages_like
from jaxuda.commands.dry_run import plan_dry_run
from jaxuda.config.freeze import freeze
from jaxuda.config.layers import override
from jaxuda.config.schema import Config
from jaxuda.data.domains import Text
from jaxuda.data.text.codecs import Codec
from jaxuda.models.assembly import build_classifier
from jaxuda.models.backbone import Backbone, with_random_weights, with_weights
from jaxuda.models.families import FAMILIES, family_of, find_family
from jaxuda.models.pretrained.hub import find_pretrained
from jaxuda.runs.devices import with_dtype
from jaxuda.runs.inputs import Inputs
from jaxuda.training.stage import Stage

# Other texts than a workload's own, on which no choice of speed was made.
TEXTS: dict[str, dict[str, Any]] = {
    "usual": {},
    "short": {"data.benchmark": "illness", "data.source": ["diabetes"], "data.target": "cancer"},
    "long": {"data.benchmark": "amazon", "data.source": ["books"], "data.target": "baby"},
}


class Workload(NamedTuple):
    paper: str  # The shipped config with the paper's model. The CPU's adds "_cpu" to its name.
    stage: str
    changes: dict[str, Any]
    predicts: bool = False

    def keys(self, large: bool) -> tuple[str, dict[str, Any]]:
        changes = dict(self.changes)
        if large:
            changes["model.dtype"] = "bfloat16"
            if changes.get("model.name") == _GPT2["model.name"]:
                changes["model.name"] = "openai-community/gpt2-medium"
        return self.paper + ("" if large else "_cpu"), changes

    def config(self, large: bool, more: dict[str, Any] | None = None) -> Config:
        name, changes = self.keys(large)
        return with_dtype(freeze(override(jaxuda.get_config(name), changes | (more or {}))))


_ALONE = {"method": "source_only"}
_ROBERTA = _ALONE | {"model.name": "FacebookAI/roberta-base"}
_BERT = _ALONE | {"model.name": "google-bert/bert-base-uncased"}
_GPT2 = {"model.name": "distilbert/distilgpt2"}
_SMOL = {"model.name": "HuggingFaceTB/SmolLM2-135M-Instruct"}
_HEAD = {
    "model.pooling": "mean",
    "model.peft": "lora",
    "prompt.template": "",
    "prompt.label_words": {},
}
_MODERN = _HEAD | {"model.name": "answerdotai/ModernBERT-base"}
_MPNET = _HEAD | {"model.name": "sentence-transformers/all-mpnet-base-v2", "method": "source_only"}
WORKLOADS = {
    "masking": Workload("feuda/amazon", "feuda_language", {}),
    "classification": Workload("feuda/amazon", "feuda_classification", {}),
    "minilm": Workload("cepc/incident", "source_only", _ALONE),
    "roberta": Workload("cepc/incident", "source_only", _ROBERTA),
    "bert": Workload("cepc/incident", "source_only", _BERT),
    "mmd": Workload("feuda/amazon", "mmd", {"method": "mmd"}),
    "gpt2_language": Workload("feuda/amazon", "feuda_language", _GPT2),
    "gpt2_classification": Workload("feuda/amazon", "feuda_classification", _GPT2),
    "llama_language": Workload("feuda/amazon", "feuda_language", _SMOL),
    "llama_classification": Workload("feuda/amazon", "feuda_classification", _SMOL),
    "modernbert_classification": Workload("feuda/amazon", "feuda_classification", _MODERN),
    "mpnet_classification": Workload("feuda/amazon", "source_only", _MPNET),
    "cepc_grid": Workload("cepc/incident", "lambda", {"cepc.lambdas": "1"}),
    "cepc_final": Workload("cepc/incident", "paired", {"cepc.lambdas": "1"}),
    "t5_prediction": Workload("feuda/amazon", "source_only", _ALONE, True),
    "minilm_prediction": Workload("cepc/incident", "source_only", _ALONE, True),
    "roberta_prediction": Workload("cepc/incident", "source_only", _ROBERTA, True),
    "bert_prediction": Workload("cepc/incident", "source_only", _BERT, True),
}
TRAINING = [name for name, workload in WORKLOADS.items() if not workload.predicts]


class Prepared(NamedTuple):
    backbone: Backbone  # With no weights.
    stage: Stage
    codec: Codec
    texts: Sequence[Text]  # To predict: some of the source's, and some of the target's.


def prepare(config: Config, stage: str, scored: int = 200) -> Prepared:
    [group] = plan_dry_run(config, jax.default_backend(), inputs := Inputs())
    [first] = stages_like(kinds_of_stage(group, stage)[0], 1)
    problem = inputs.problem(config)
    _, codec = build_classifier(group.backbone, config, problem.labels)
    texts = problem.sources[0].texts[:scored] + problem.target_texts[:scored]
    return Prepared(group.backbone, first, codec, texts)


def with_any_weights(abstract: Backbone, random: bool) -> Backbone:
    if random:
        return with_random_weights(abstract)
    return with_weights(abstract, find_pretrained(abstract.name))


def filled(abstract: Backbone, random: bool) -> tuple[Backbone, Path]:
    """With weights, and a folder from which transformers reads the same ones."""
    backbone, names = with_any_weights(abstract, random), family_of(abstract.model.config)
    if not random:
        return backbone, find_pretrained(abstract.name).folder
    [family] = (name for name in FAMILIES if find_family(name) is names)
    folder = Path(_scratch().name, family)
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(_raw_config(family, abstract.model.config)))
    tensors = {
        names.hugging_face_name(path): np.ascontiguousarray(
            np.asarray(x).T if path[-1] == "kernel" and names.transposed else x
        )
        for path, x in flatten_dict(backbone.frozen).items()
    }
    (folder / "model.safetensors").unlink(missing_ok=True)  # An earlier model may still map it.
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return backbone, folder


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def _raw_config(family: str, c: Any) -> dict[str, Any]:
    if family == "t5":
        sizes = {"d_model": c.width, "d_ff": c.hidden_width, "num_heads": c.heads}
        sizes |= {"num_layers": c.encoder_layers, "decoder_start_token_id": 0, "d_kv": c.head_width}
        sizes |= {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    elif family == "gpt2":
        sizes = {
            "n_embd": c.width,
            "n_head": c.heads,
            "n_layer": c.layers,
            "n_inner": c.hidden_width,
        }
    else:
        sizes = {"hidden_size": c.width, "intermediate_size": c.hidden_width}
        sizes |= {"num_attention_heads": c.heads, "num_hidden_layers": c.layers}
    if family == "modernbert":
        sizes |= {"pad_token_id": 0}
    if family in ("mpnet", "roberta"):
        sizes |= {"max_position_embeddings": 514, "layer_norm_eps": c.epsilon}
    if family == "roberta":
        sizes |= {"type_vocab_size": c.token_types}
    if family == "llama":
        sizes |= {"num_key_value_heads": c.key_heads, "tie_word_embeddings": c.tied_output}
        sizes |= {"rope_theta": c.rotary.theta, "rms_norm_eps": c.epsilon}
    return {"model_type": family, "vocab_size": c.vocabulary} | sizes
