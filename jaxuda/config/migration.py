"""All that is known of earlier releases: their run folders, and the names that they retired.

A folder's files are upgraded in memory, as they are read. Releases 0.1.0 and 0.2.0 both wrote
format 1, so a function here goes by the keys that it finds, and leaves today's files as they are.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxuda.config.prefixes import published_prefix
from jaxuda.config.schema import KEYS
from jaxuda.errors import UsageError

FORMAT_VERSION = 2

# Each with its upgrade step, which the changelog repeats.
RETIRED_KEYS = {
    "train.paired_batches": "Delete it. Methods at one seed always draw the same batches.",
    "self_training.cautious": (
        "Delete it. To hold the predictions to a class mix, set self_training.loosen=false."
    ),
    "auto.probe": "Delete it. auto.teachers names the models that are probed.",
    "model.tokenizer": "Delete it. A saved model keeps the tokenizer that it was trained with.",
    "data.detect_encoding": "Delete it. In place of false, set data.encoding=cp1252.",
    "data.detect_format": "Delete it. In place of false, set data.one_text_per_line=true.",
}
RETIRED_CONFIGS = {
    "feuda/amazon_cpu_table": "Use feuda/small_table.",
    "feuda/flan_cpu": "Use feuda/small_table.",
    "feuda/gpt2_cpu": "Use feuda/gpt2_paper.",
    "feuda/gpt2_short": "Use feuda/gpt2_paper.",
    "feuda/mnli_cpu": "Use feuda/mnli with model.name=google/flan-t5-small and train.steps=100.",
    "cepc/controls": "Use cepc/small_incident, which has both controls.",
    "cepc/incident_cpu_table": "Use cepc/small_incident.",
    "cepc/incident_flood": "Use cepc/incident_paper with sweep.pairs=flood, which also has CEPC.",
    "cepc/small": "Use cepc/small_incident with method=CEPC.",
}

# The keys that 0.1.0 lacked, where the value that it worked with is not None or empty.
_IMPLIED_BY_0_1_0: dict[str, Any] = {
    "data.detect_encoding": False,
    "data.detect_format": False,
    "model.tokenizer": "json",
    "model.keep_head": False,
    "model.pooling": "pooler",
    "model.attention": "plain",
    "model.attention_dropout": "independent",
    "masking.sentinels": True,
}
_USUAL_POOLING = ["Pooling", {"mode": "pooler", "normalise": False, "skip": 0}]
_BERTS = "BertConfig", "RobertaConfig", "XlmRobertaConfig", "MpnetConfig", "DistilBertConfig"
# By a dataclass's identity, the fields that format 1 left out of a fingerprint at these values.
_UNHASHED: dict[str, dict[str, Any]] = {
    "Stage": {"state": None},
    "Stream": {"follows": None},
    "Schedule": {"optimizer": "adam", "curve": "linear", "weight_decay": None, "layer_decay": None},
    "PromptModel": {"shared_dropout": False},
    "HeadModel": {"shared_dropout": False, "pooling": _USUAL_POOLING, "first_head": None},
    **{name: {"first_position": 0, "buckets": 0} for name in _BERTS},
}


def refuse_retired(kind: str, name: str, retired: Mapping[str, str]) -> None:
    if name in retired:
        raise UsageError(f"The {kind} {name} is retired. {retired[name]}")


def without_retired_keys(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if key not in RETIRED_KEYS}


def upgraded_record(content: dict[str, Any]) -> dict[str, Any]:
    """The content of a config.json. Its `config` may then have dotted keys."""
    if content["format_version"] == FORMAT_VERSION:
        return content
    keys = _IMPLIED_BY_0_1_0 | _dotted(content["config"])
    model = content["model"] | {"vocabulary_only": keys["model.tokenizer"] == "json"}
    keys["data.one_text_per_line"] = not keys["data.detect_format"]
    keys["auto.teachers"] = []  # It had none, and opening a folder should download nothing.
    if keys.get("model.prefix") is None and published_prefix(keys["model.name"]):
        keys["model.prefix"] = ""
    try:
        b" ".decode(keys["data.encoding"], "ignore")
    except LookupError:  # It is empty, or a wrong name that no file needed.
        keys["data.encoding"] = "" if keys["data.detect_encoding"] else "cp1252"
    for axis in ("sweep.methods", "sweep.pairs", "sweep.seeds"):
        keys[axis] = _distinct(keys[axis])
    keys["sweep.variants"] = {
        name: _upgraded_keys(_dotted(changes)) for name, changes in keys["sweep.variants"].items()
    }
    # A retired key stays in the grid, where it names the folders of the runs and does no more.
    keys["sweep.grid"] = {
        key: _distinct([_grid_value(key, value) for value in values])
        for key, values in keys["sweep.grid"].items()
    }
    return content | {"config": _upgraded_keys(keys), "model": model}


def _dotted(config: Mapping[str, Any]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, dict) and "." not in name:
            keys |= {f"{name}.{inner}": item for inner, item in value.items()}
        else:
            keys[name] = value
    return keys


def _upgraded_keys(keys: Mapping[str, Any]) -> dict[str, Any]:
    """0.1.0 had no limits. A number beyond one stood for "all", as the limit itself does."""
    upgraded = without_retired_keys(keys)
    for key, value in upgraded.items():
        most = KEYS[key].most if key in KEYS else None
        if most and isinstance(value, int):
            upgraded[key] = min(value, most)
    return upgraded


def _grid_value(key: str, value: Any) -> Any:
    """A flag's "false" was stored as text, and its run's folder is named for the boolean."""
    if key not in RETIRED_KEYS or value in ("auto", "json"):
        return value
    return str(value).lower() in ("true", "t", "yes", "y", "on", "1")


def _distinct(values: list[Any]) -> list[Any]:
    return list({repr(value): value for value in values}.values())


def upgraded_description(description: dict[str, Any], head: str) -> dict[str, Any]:
    """The content of a classifier.json. `head` is the run's `model.head`."""
    return {"frame": None, "pooling": {}, "head": head} | description


def upgraded_metrics(metrics: dict[str, Any], benchmark: str) -> dict[str, Any]:
    """The content of a metrics.json. `benchmark` is the run's `data.benchmark`."""
    if "cepc" in metrics:
        metrics["cepc"].setdefault("title", metrics["cepc"]["recipe"])
    if benchmark in ("amazon", "mnli") and "data" in metrics and "test" not in metrics["data"]:
        test = {key: metrics["target"][key] for key in ("name", "rows")}
        metrics["data"]["test"] = test
    return metrics


def upgraded_ledger(content: dict[str, Any], target: str) -> dict[str, Any]:
    """The content of a target_labels.json. `target` is the checksum of its run's."""
    if "new_classes" in content:
        return content
    random = {"kind": "random", "drawn_from": target}
    rows = [
        {"text": row["text"], "label": row["label"], "trains": True}
        | (random if row["is_random"] else {})
        for row in content["rows"]
    ]
    return {"rows": rows, "new_classes": []}


def former_copy_key(text: Any) -> Any:
    """0.1.0 and 0.2.0 held out source rows as if only equal texts were copies."""
    return text


def unlisted_report(folder: Path) -> list[Path]:
    """The files of a sweep's report from 0.1.0, which wrote no list of them."""
    tables = [folder / name for name in ("table.md", "table.tex", "table.csv", "runs.csv")]
    plots = [folder / name for name in ("scores.png", "differences.png")]
    is_whole = all(path.exists() for path in tables)
    return [path for path in (*tables, *plots) if is_whole and path.exists()]


def former_descriptions(stage: Any) -> Iterator[Any]:
    """A stage's description, as 0.2.0 and then as 0.1.0 would have hashed it."""

    def former(part: Any, added_to_streams: dict[str, bool]) -> Any:
        match part:
            case [str(identity), dict(fields)]:
                unhashed = _UNHASHED.get(identity, {}).items()
                kept = dict(field for field in fields.items() if field not in unhashed)
                added = added_to_streams if identity == "Stream" else {}
                return [identity, former(kept, added_to_streams) | added]
            case list():
                return [former(item, added_to_streams) for item in part]
            case dict():
                return {key: former(item, added_to_streams) for key, item in part.items()}
        return part

    yield former(stage, {"paired": True})
    yield former(stage, {})
