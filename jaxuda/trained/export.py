"""Writes a trained classifier as a folder that transformers or peft loads."""

import dataclasses
import logging
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxuda.data.domains import in_reading_order
from jaxuda.data.text.codecs import Codec, PromptCodec
from jaxuda.data.text.tokenizer_files import copy_tokenizer
from jaxuda.errors import UsageError
from jaxuda.models.classifiers import ENCODERS, HEADS, HeadModel, Model, with_offsets
from jaxuda.models.families import family_of
from jaxuda.models.peft import Params
from jaxuda.models.pooling import POOLER
from jaxuda.models.pretrained import hub
from jaxuda.models.pretrained.hub import Pretrained, find_pretrained, is_folder
from jaxuda.system.storage import write_json
from jaxuda.trained import torch_weights
from jaxuda.trained.predictor import Predictor
from jaxuda.trained.torch_weights import POOLER_MODULES, Tensors, as_torch, torch_class
from jaxuda.training.sharding import to_host

logger = logging.getLogger(__name__)


def write_export(folder: Path, saved: Predictor) -> None:
    """The folder appears whole or not at all."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} exists and is not empty. Name a new folder.")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".export-") as scratch:
            (partial := Path(scratch, "model")).mkdir()
            _fill(partial, saved)
            partial.replace(folder.resolve())
    except OSError as error:
        raise UsageError(f"Cannot write {folder}: {error.strerror}.") from error


def _fill(folder: Path, saved: Predictor) -> None:
    base = find_pretrained(saved.backbone.name, saved.backbone.revision)
    model, codec, params = saved.trained.model, saved.codec, to_host(saved.trained.params)
    offsets = np.array(saved.trained.offsets or [0.0] * len(codec.labels))
    networks, tokens = {folder: params}, codec.tokenizer
    if isinstance(model, HeadModel):
        params = with_offsets(params, offsets) if offsets.any() else params
        networks = _write_heads(folder, saved, model, params)
    for place, own in networks.items():
        place.mkdir(exist_ok=True)
        _write_network(place, base, model, own, codec)
        write_json(place / hub.EXPORTED, _reading(model, codec))  # For jaxuda, to start from it.
    for place in {folder, *networks}:
        copy_tokenizer(base.folder, place, tokens, family_of(model.config).tokenizer)
    if tokens.backend:
        tokens.backend.save(str(folder / "text_tokenizer.json"))

    description = _reading(model, codec) | {
        "architecture": torch_class(model).name,
        "base": _base(base),
        "networks": [place.relative_to(folder).as_posix() for place in networks],
        "labels": codec.labels,
        "columns": saved.columns,
        "temperature": saved.temperature,
        "max_length": codec.max_length,
        "prompt": _prompt(codec, offsets) if isinstance(codec, PromptCodec) else None,
        "head": _head(model) if isinstance(model, HeadModel) else None,
        "tokens": {
            "opening": codec.frame.opening,
            "closing": codec.frame.closing,
            "separator": tokens.end,
            "separators": len(tokens.separator),
            "types": getattr(model.config, "marks_pairs", False),
        },
    }
    write_json(folder / hub.EXPORTED, description)
    shutil.copyfile(Path(__file__).parent / "templates/predict.py.txt", folder / "predict.py")
    card = jinja2.Environment(loader=jinja2.PackageLoader("jaxuda.trained"), trim_blocks=True)
    card.filters["code"] = _code
    facts = {"peft": model.peft, "has_head": (folder / hub.EXPORTED_HEAD).exists()}
    example = ["A text to label.", *["Another."] * (len(saved.columns) - 1)]
    template = card.get_template("card.md")
    shown = {"example": example, "listed_labels": in_reading_order(codec.labels)}
    text = template.render(description | facts | shown, metrics=saved.metrics)
    (folder / "README.md").write_text(text + "\n", encoding="utf-8")


def _write_heads(
    folder: Path, saved: Predictor, model: HeadModel, params: Params
) -> dict[Path, Params]:
    """Gives each encoder's folder and parameters, with a head that its class has a place for."""
    # An adapter carries the pooler too, since its checkpoint may have none.
    frozen = to_host({x: own for x, own in saved.backbone.frozen.items() if x in POOLER_MODULES})
    trained = (params[ENCODERS][str(index)] for index in range(len(params[ENCODERS])))
    encoders = [unflatten_dict(flatten_dict(frozen) | flatten_dict(own)) for own in trained]
    if torch_class(model) is family_of(model.config).export.classifier:
        return {folder: encoders[0] | {"head": params[HEADS]["0"]["layer_0"]}}
    if model.pooling.mode != POOLER and family_of(model.config).export.classifier:
        logger.warning(
            "No classifier of transformers has %s pooling, so only the export's predict.py applies "
            "its head. For AutoModelForSequenceClassification, train with model.pooling=pooler.",
            model.pooling.mode,
        )
    _save(folder / hub.EXPORTED_HEAD, torch_weights.heads_as_torch(params[HEADS]))
    if len(encoders) == 1:
        return {folder: encoders[0]}
    return {folder / f"encoder_{index}": own for index, own in enumerate(encoders)}


def _write_network(
    folder: Path, base: Pretrained, model: Model, params: Params, codec: Codec
) -> None:
    target, export = torch_class(model), family_of(model.config).export
    if target is export.encoder and "dense" in export.vector(model.config):
        # Only the family's classifier has a place for its pooler.
        pooler = {name: params.pop(name) for name in POOLER_MODULES if name in params}
        _save(folder / hub.EXPORTED_POOLER, as_torch(model, pooler, target))
    tensors = as_torch(model, params, target)
    if model.peft == "none":
        _save(folder / "model.safetensors", tensors)
        config = torch_weights.model_config(base.config, model, codec.labels)
        write_json(folder / hub.CONFIG, config)
    elif model.peft == "adapter":  # peft has none of this kind.
        _save(folder / "bottlenecks.safetensors", tensors)
    else:
        named = {torch_weights.PEFT_PREFIX + name: x for name, x in tensors.items()}
        _save(folder / "adapter_model.safetensors", named)
        config = {"base_model_name_or_path": base.name, "revision": _base(base)["revision"]}
        write_json(folder / hub.ADAPTER, config | torch_weights.adapter_config(model, tensors))


def _base(base: Pretrained) -> dict[str, Any]:
    return {"name": base.name, "revision": None if is_folder(base.name) else base.revision}


def _reading(model: Model, codec: Codec) -> dict[str, Any]:
    pooling = dataclasses.asdict(model.pooling) if isinstance(model, HeadModel) else None
    return {"frame": dataclasses.asdict(codec.frame), "pooling": pooling}


def _head(model: HeadModel) -> dict[str, Any]:
    vector = dataclasses.asdict(model.pooling)
    if model.pooling.mode == POOLER:
        vector = family_of(model.config).export.vector(model.config)
    scale = model.feature_scale
    return {"vector": vector, "scale": scale} | dataclasses.asdict(model.ensemble)


def _prompt(prompt: PromptCodec, offsets: np.ndarray) -> dict[str, Any]:
    answers = [prompt.answers[index].tolist() for index in range(len(prompt.labels))]
    wording = {"template": prompt.template, "label_words": prompt.label_words}
    return wording | {"pieces": prompt.pieces, "answers": answers, "offsets": offsets.tolist()}


def _code(value: object) -> str:
    """A Markdown code span, within which nothing is markup."""
    text, fence = " ".join(str(value).split()), "`"
    while fence in text:
        fence += "`"
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _save(path: Path, tensors: Tensors) -> None:
    whole = {name: np.ascontiguousarray(x, np.float32) for name, x in tensors.items()}
    path.write_bytes(safetensors.numpy.save(whole, {"format": "pt"}))
