"""A trained model on its devices: it scores texts, and is written to and read from a folder."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax.sharding import Mesh

from jaxuda.config.freeze import flatten, freeze, override
from jaxuda.config.schema import Config, PromptConfig
from jaxuda.config.templates import COLUMN_KEYS
from jaxuda.data.domains import Text, joined
from jaxuda.data.files.columns import find_text_columns, read_texts
from jaxuda.data.files.tables import Table, as_table, read_options, read_parts
from jaxuda.data.text.codecs import Codec, PromptCodec
from jaxuda.errors import UsageError
from jaxuda.evaluation.calibration import probabilities
from jaxuda.evaluation.predictions import predictions_table
from jaxuda.models.assembly import build_classifier
from jaxuda.models.backbone import Backbone, abstract_backbone
from jaxuda.models.classifiers import Ensemble, HeadModel
from jaxuda.models.pooling import POOLER
from jaxuda.models.pretrained.embedder import stored_frame, stored_pooling
from jaxuda.models.pretrained.hub import Pretrained, find_pretrained, is_folder
from jaxuda.models.pretrained.weight_files import load_params, save_params
from jaxuda.system import hosts, run_files
from jaxuda.system.run_files import Record
from jaxuda.system.storage import read_json, write_json
from jaxuda.training.backbones import Backbones
from jaxuda.training.inference import Inferred, infer
from jaxuda.training.sharding import local_mesh, put_weights, to_host
from jaxuda.training.stage import Trained

logger = logging.getLogger(__name__)

_ROWS_AT_ONCE = 8192
_DESCRIPTION = Path(run_files.MODEL, "classifier.json")
_PARAMS = Path(run_files.MODEL, "params.safetensors")


@dataclasses.dataclass
class Predictor:
    """What a `Classifier` wraps. Scoring a run and the `predict` command use it directly."""

    backbone: Backbone
    mesh: Mesh
    record: Record
    codec: Codec
    trained: Trained
    columns: tuple[str, ...]
    temperature: float = 1.0
    metrics: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        params = put_weights(self.trained.params, self.mesh)
        self.trained = dataclasses.replace(self.trained, params=params)
        self.labels = self.codec.labels

    def infer(self, texts: Sequence[Text], progress: bool, vectors: bool = False) -> Inferred:
        if not texts:
            return Inferred(np.zeros((0, 0)), np.zeros((0, len(self.labels))))
        trained, examples = self.trained, self.codec.unlabelled(texts)
        model = trained.model, self.backbone.frozen, trained.params
        found = infer(*model, examples, self.mesh, "predicting" * progress, keep_features=vectors)
        return found._replace(scores=found.scores + np.array(trained.offsets or 0, np.float32))

    def probabilities(self, table: Any, progress: bool) -> np.ndarray:
        data, columns = self.record.config.data, self.columns
        places, reading = [*columns, data.label_column], read_options(data, columns)
        [texts] = _texts_of([as_table(table, "the input", places, reading)], columns, guess=True)
        return probabilities(self.infer(texts, progress).scores, self.temperature)

    def predict_in_parts(
        self, place: str, changes: Mapping[str, str], threshold: float | None
    ) -> Iterator[pd.DataFrame]:
        """The predictions for a file of any size. `changes` has new values of `READING_KEYS`."""
        config = self.record.config
        columns = _renamed(self.columns, config, changes)
        reading = read_options(freeze(override(config, changes)).data, columns)
        parts, done = read_parts(place, reading, _ROWS_AT_ONCE), 0
        for texts in _texts_of(parts, columns, guess=not changes.keys() & set(COLUMN_KEYS)):
            found = probabilities(self.infer(texts, False).scores, self.temperature)
            yield predictions_table(found, self.labels, threshold, done)
            done += len(texts)
            logger.info("Predicted %d rows.", done)

    def write(self, folder: Path) -> None:
        """Finishes a folder that has its `config.json`. docs/run-folder.md has the format."""
        codec, model = self.codec, self.trained.model
        description: dict[str, Any] = {"labels": codec.labels, "columns": self.columns}
        description |= {"temperature": self.temperature, "offsets": self.trained.offsets}
        # The backbone's revision covers neither its chat template nor how its folder pools.
        description["frame"] = dataclasses.asdict(codec.frame)
        if isinstance(codec, PromptCodec):
            description["prompt"] = {"template": codec.template, "label_words": codec.label_words}
        if isinstance(model, HeadModel):
            description["ensemble"] = dataclasses.asdict(model.ensemble)
            description |= {"pooling": dataclasses.asdict(model.pooling), "head": model.head}
        hosts.on_first(write_json, folder / _DESCRIPTION, description)
        hosts.on_first(save_params, folder / _PARAMS, to_host(self.trained.params))
        hosts.on_first(write_json, folder / run_files.METRICS, self.metrics)


def read_predictor(
    folder: Path, model: str | None = None, backbones: Backbones | None = None
) -> Predictor:
    """`model` says where the backbone is now. `backbones` may have loaded it already."""
    record, backbones = run_files.read_finished(folder), backbones or Backbones()
    files, mesh = _find_backbone(record, model, backbones), local_mesh(record.config.mesh)
    options = dataclasses.replace(record.config.model, pooling=POOLER)  # The run has its own.
    abstract = abstract_backbone(files, options, mesh.devices.flat[0].platform)
    backbone = backbones.load(abstract, files, mesh)
    return predictor_in(folder, backbone, mesh, record._replace(model_name=backbone.name))


def predictor_in(folder: Path, backbone: Backbone, mesh: Mesh, record: Record) -> Predictor:
    described, options = read_json(folder / _DESCRIPTION), record.config.model
    if options.attention == "fused":  # This device may be of another kind.
        options = dataclasses.replace(options, attention="auto")
    prompt, platform = PromptConfig(**described.get("prompt", {})), jax.default_backend()
    kind: Any = "prompt" if "prompt" in described else "head"
    options = dataclasses.replace(options, classifier=kind, keep_head=False)
    config = dataclasses.replace(record.config, model=options, prompt=prompt)
    frame = stored_frame(described) if "frame" in described else None  # 0.1.0 wrote none.
    model, codec = build_classifier(backbone, config, described["labels"], False, platform, frame)
    params = load_params(folder / _PARAMS)
    if isinstance(model, HeadModel):
        heads = described["ensemble"]
        ensemble = Ensemble(tuple(heads["encoders"]), tuple(heads["weights"]), heads["majority"])
        form = {"pooling": stored_pooling(described), "head": described.get("head", model.head)}
        model = dataclasses.replace(model, ensemble=ensemble, **form)
    # A missing vector would count as untrained, and give wrong answers without a word.
    if jax.tree.map(np.shape, params) != jax.tree.map(np.shape, model.init(backbone.frozen, 0)):
        raise UsageError(f"The parameters in {folder / _PARAMS} do not fit {backbone.name}.")
    trained = Trained(model, params, offsets=tuple(described["offsets"]))
    reading = tuple(described["columns"]), described["temperature"]
    metrics = read_json(folder / run_files.METRICS)
    return Predictor(backbone, mesh, record, codec, trained, *reading, metrics)


def _texts_of(
    parts: Iterable[Table], wanted: Sequence[str], guess: bool
) -> Iterator[tuple[Text, ...]]:
    columns: Sequence[str] = ()
    for part in parts:
        notes = list(part.notes)
        columns = columns or find_text_columns(part, wanted, guess, notes)
        texts = read_texts(part, columns)
        if empty := sum(not joined(text).strip() for text in texts):
            notes.append(f"{part.name}: {empty} of {len(texts)} texts are empty or missing.")
        for note in notes:
            logger.warning("%s", note)
        yield texts


def _renamed(columns: Sequence[str], config: Config, changes: Mapping[str, str]) -> list[str]:
    """A key renames the column that it named in training, or else the first or the second."""
    names, before = list(columns), flatten(config)
    for place, key in enumerate(COLUMN_KEYS):
        if key in changes:
            if place >= len(columns):
                raise UsageError(f"This run reads single texts, so it has no {key}.")
            names[columns.index(before[key]) if before[key] in columns else place] = changes[key]
    return names


def _find_backbone(record: Record, moved_to: str | None, backbones: Backbones) -> Pretrained:
    """The very files that the run was trained on. A copy of a Hub model will do."""
    hint = "If it has moved, say where it is with --model, or with jaxuda.load(..., model=)."
    if record.config.model.tokenizer == "json" and not (moved_to or is_folder(record.model_name)):
        # A run of 0.1.0 reads no file that it did not download, so it waits for no network.
        with contextlib.suppress(UsageError):
            return find_pretrained(record.model_name, record.model_revision, download=False)
    try:
        found = backbones.find(moved_to or record.model_name, record.model_revision)
    except UsageError as error:
        raise UsageError(f"{error} This run needs {record.model_name}. {hint}") from error
    if found.revision != record.model_revision and not found.holds(record.model_files):
        raise UsageError(
            f"This run was trained on {record.model_name} at revision {record.model_revision}, "
            f"but {found.name} is at {found.revision}. {hint}"
        )
    return found
