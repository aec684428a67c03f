"""How a model's folder says that a text becomes a vector: sentence-transformers', or an export."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import pydantic

from jaxuda.data.text.frames import Frame
from jaxuda.data.text.tokenizer import Tokenizer
from jaxuda.errors import UsageError
from jaxuda.models.pooling import Pooling
from jaxuda.models.pretrained.hub import EXPORTED, MODULES, PROMPTS, SENTENCE_SETTINGS, Pretrained
from jaxuda.system.storage import read_json

# Each of our modes, by its name in sentence-transformers and by its older key there.
_MODES = {
    "cls": ("cls", "cls_token"),
    "max": ("max", "max_tokens"),
    "mean": ("mean", "mean_tokens"),
    "root_mean": ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens"),
    "weighted_mean": ("weightedmean", "weightedmean_tokens"),
    "last": ("lasttoken", "lasttoken"),
}


class Embedder(NamedTuple):
    pooling: Pooling
    frame: Frame
    pools_prefix: bool = True
    left_out: tuple[str, ...] = ()  # What the folder also asks for.

    def with_prefix(self, prefix: str, tokenizer: Tokenizer) -> "Embedder":
        skips = prefix and not self.pools_prefix
        skip = len(self.frame.opening) + len(tokenizer.ids(prefix)) if skips else 0
        return self._replace(
            pooling=dataclasses.replace(self.pooling, skip=skip),
            frame=dataclasses.replace(self.frame, before=prefix),
        )


def stored_pooling(description: Any) -> Pooling:
    """From a classifier.json."""
    return pydantic.TypeAdapter(Pooling).validate_python(description["pooling"])


def stored_frame(description: Any) -> Frame:
    return pydantic.TypeAdapter(Frame).validate_python(description["frame"])


def read_embedder(files: Pretrained, tokenizer: Tokenizer) -> Embedder | None:
    """It reads JSON alone, and imports none of the classes that the folder names."""
    try:
        if (described := _optional(files.folder / EXPORTED)).get("pooling"):
            pooling = stored_pooling(described)
            return Embedder(pooling, stored_frame(described), not pooling.skip)
        return _sentence_embedder(files, tokenizer)
    except UsageError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UsageError(
            f"Cannot tell how {files.name} pools its tokens ({error!r}). "
            "To ignore what its folder says, set model.pooling=pooler."
        ) from error


def _sentence_embedder(files: Pretrained, tokenizer: Tokenizer) -> Embedder | None:
    modules = {x["type"].rpartition(".")[2]: x["path"] for x in _optional(files.root / MODULES)}
    if "Pooling" not in modules:
        return None
    given = read_json(files.root / modules["Pooling"] / "config.json")
    older = [name for name, key in _MODES.values() if given.get(f"pooling_mode_{key}")]
    named = given.get("pooling_mode") or older or "mean"
    first, *others = [named] if isinstance(named, str) else named
    mode = {name: ours for ours, (name, _) in _MODES.items()}[first]
    left_out = [f"{name} pooling" for name in others]
    left_out += [
        f"{kind} module" for kind in [*modules][1:] if kind not in ("Pooling", "Normalize")
    ]

    lowercase = bool(_optional(files.folder / SENTENCE_SETTINGS).get("do_lower_case"))
    frame = dataclasses.replace(tokenizer.own_frame, lowercase=lowercase)
    pooling, prompts = Pooling(mode, "Normalize" in modules), _optional(files.root / PROMPTS)
    prefix = (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")) or ""
    found = Embedder(pooling, frame, given.get("include_prompt", True), tuple(left_out))
    return found.with_prefix(prefix, tokenizer)


def _optional(path: Path) -> Any:
    return read_json(path) if path.is_file() else {}
