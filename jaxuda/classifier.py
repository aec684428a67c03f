"""A trained classifier: it predicts, and is saved to and loaded from a folder."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxuda import hosts, run_files
from jaxuda.config.checking import flatten
from jaxuda.config.schema import Config, PromptConfig
from jaxuda.config.templates import COLUMN_KEYS
from jaxuda.data.domains import read_texts
from jaxuda.data.prompts import Prompt
from jaxuda.data.tables import as_table
from jaxuda.data.texts import Text
from jaxuda.errors import UsageError
from jaxuda.models.assembly import Codec, assemble
from jaxuda.models.backbone import Backbone, outline, with_weights
from jaxuda.models.head_model import Ensemble, HeadModel
from jaxuda.models.hub import Pretrained, find_pretrained
from jaxuda.models.param_files import load_params, save_params
from jaxuda.storage import as_folder, read_json, write_json
from jaxuda.training.compile_cache import enable_compile_cache
from jaxuda.training.inference import Inferred, infer
from jaxuda.training.mesh import local_mesh
from jaxuda.training.stage import Trained
from jaxuda.training.transfers import put_weights, to_host

_DESCRIPTION = Path(run_files.MODEL, "classifier.json")
_PARAMS = Path(run_files.MODEL, "params.safetensors")


class Classifier:
    """Made by `jaxuda.adapt` and `jaxuda.load`.

    Attributes:
        labels: the label names, in the order of `predict_proba`'s columns.
        metrics: what the run's `metrics.json` holds.
    """

    def __init__(
        self,
        backbone: Backbone,
        codec: Codec,
        trained: Trained,
        mesh: Mesh,
        record: run_files.Record,
        columns: Sequence[str],
    ) -> None:
        self._backbone = backbone
        self._codec = codec
        self._model = trained.model
        self._params = put_weights(trained.params, mesh)
        self._mesh = mesh
        self._record = record
        self._columns = tuple(columns)
        self.labels: list[str] = list(codec.labels)
        self.metrics: dict[str, Any] = {}

    def __repr__(self) -> str:
        method, model = self._record.config.method, self._backbone.name
        return f"Classifier(method={method!r}, model={model!r}, labels={self.labels})"

    def predict(self, texts: Any) -> list[str]:
        """The label of each text. Takes a list of texts or of pairs, a table or a path."""
        return [self.labels[index] for index in self.predict_proba(texts).argmax(axis=1)]

    def predict_proba(self, texts: Any, *, progress: bool = False) -> np.ndarray:
        """A row for each text and a column for each of `labels`. They are not calibrated."""
        if isinstance(texts, str) and not _names_a_file(texts):
            raise UsageError(f"There is no file {texts[:80]!r}. For one text, pass it in a list.")
        places = [*self._columns, self._record.config.data.label_column]
        found = read_texts(as_table(texts, "the input", places), self._columns)
        return classify(self, found, progress).probabilities()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a new folder that `jaxuda.load` opens. The backbone is named, not copied."""
        folder = as_folder(folder)
        hosts.on_first(run_files.check_unused, folder)
        hosts.on_first(run_files.write_record, folder, self._record)
        write_trained(folder, self)


def classify(
    classifier: Classifier, texts: Sequence[Text], progress: bool, vectors: bool = False
) -> Inferred:
    if not texts:
        return Inferred(np.zeros((0, 0)), np.zeros((0, len(classifier.labels))))
    model = classifier._model, classifier._backbone.frozen, classifier._params
    examples, title = classifier._codec.unlabelled(texts), "predicting" if progress else ""
    return infer(*model, examples, classifier._mesh, title, keep_features=vectors)


def _names_a_file(text: str) -> bool:
    try:
        return Path(text).expanduser().is_file()
    except (OSError, RuntimeError, ValueError):  # Too long for a name, or no name at all.
        return False


def write_trained(folder: Path, classifier: Classifier) -> None:
    """Finishes a folder that has its `config.json`."""
    codec, model = classifier._codec, classifier._model
    description: dict[str, Any] = {"labels": codec.labels, "columns": classifier._columns}
    if isinstance(codec, Prompt):
        description["prompt"] = {"template": codec.template, "label_words": codec.label_words}
    if isinstance(model, HeadModel):
        description["ensemble"] = dataclasses.asdict(model.ensemble)
    hosts.on_first(write_json, folder / _DESCRIPTION, description)
    hosts.on_first(save_params, folder / _PARAMS, to_host(classifier._params))
    hosts.on_first(write_json, folder / run_files.METRICS, classifier.metrics)


def load_onto(mesh: Mesh, backbone: Backbone, pretrained: Pretrained) -> Backbone:
    """Fills an outline with its weights. Each device is given only its own shards."""
    enable_compile_cache()
    return with_weights(backbone, pretrained, lambda tensor: put_weights(tensor, mesh))


def read_classifier(
    folder: Path, model: str | None = None, columns: Mapping[str, str] | None = None
) -> Classifier:
    """`model` says where the backbone is now. `columns` has new values of `COLUMN_KEYS`."""
    record = run_files.read_record(folder)
    if record.config.is_sweep:
        cells = sorted(path.parent.name for path in folder.glob(f"*/{run_files.METRICS}"))
        raise UsageError(
            f"{folder} holds a sweep. Name one of its runs: "
            f"{', '.join(str(folder / cell) for cell in cells) or 'none has finished yet'}."
        )
    if not (folder / run_files.METRICS).is_file():
        raise UsageError(f"The run in {folder} has not finished. Its training command resumes it.")
    saved = read_json(folder / _DESCRIPTION)
    names = _renamed(saved["columns"], record.config, columns or {})

    pretrained, mesh = _find_backbone(record, model), local_mesh(record.config.mesh)
    backbone = load_onto(mesh, outline(pretrained, record.config.model), pretrained)
    worded = dataclasses.replace(record.config, prompt=PromptConfig(**saved.get("prompt", {})))
    network, codec = assemble(backbone, worded, saved["labels"], platform=jax.default_backend())
    if isinstance(network, HeadModel):
        heads = saved["ensemble"]
        ensemble = Ensemble(tuple(heads["encoders"]), tuple(heads["weights"]), heads["majority"])
        network = dataclasses.replace(network, ensemble=ensemble)
    params = load_params(folder / _PARAMS)
    # A missing vector would count as untrained, and give wrong answers without a word.
    if jax.tree.map(np.shape, params) != jax.tree.map(np.shape, network.init(backbone.frozen, 0)):
        raise UsageError(f"The parameters in {folder / _PARAMS} do not fit {backbone.name}.")
    record = record._replace(model_name=backbone.name)
    classifier = Classifier(backbone, codec, Trained(network, params), mesh, record, names)
    classifier.metrics = read_json(folder / run_files.METRICS)
    return classifier


def _renamed(columns: list[str], config: Config, changes: Mapping[str, str]) -> list[str]:
    """A key renames the column that it named in training, or else the first or the second."""
    names, before = list(columns), flatten(config)
    for place, key in enumerate(COLUMN_KEYS):
        if key in changes:
            if place >= len(columns):
                raise UsageError(f"This run reads single texts, so it has no {key}.")
            names[columns.index(before[key]) if before[key] in columns else place] = changes[key]
    return names


def _find_backbone(record: run_files.Record, model: str | None) -> Pretrained:
    hint = "If it has moved, say where it is with --model, or with jaxuda.load(..., model=)."
    try:
        pretrained = find_pretrained(model or record.model_name, record.model_revision)
    except UsageError as error:
        raise UsageError(f"{error} This run needs {record.model_name}. {hint}") from error
    if pretrained.revision != record.model_revision:
        raise UsageError(
            f"This run was trained on {record.model_name} at revision {record.model_revision}, "
            f"but {pretrained.name} is at {pretrained.revision}. {hint}"
        )
    return pretrained
