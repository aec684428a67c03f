"""Every config key, with its type, default and other facts. docs/config.md describes them."""

import ast
import contextlib
import json
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field


class Facts(NamedTuple):
    """What holds for a key. One that declares none has its section's, or else these."""

    # How it may change when a run folder is resumed:
    #   never: a different value is another experiment.
    #   freely: no weight depends on it.
    #   by content: it says where an input is or how it is read, and checksums guard that input.
    #   per job: it says how this job's processes meet, so it is never taken from the folder.
    changes: Literal["never", "freely", "by content", "per job"] = "never"
    whole_sweep: bool = False  # Whether all the runs of a sweep must share its value.
    open_to_auto: bool = False  # Whether `auto` may choose it, or its choices depend on it.
    most: int | None = None  # For a key that sizes memory or a loop: of its value, or its length.


def key(default: Any, **facts: Any) -> Any:
    """A key or a section, with its `Facts`. A class as the default is called for each config."""
    given = {"default_factory" if isinstance(default, type) else "default": default}
    return field(**given, metadata={"facts": facts})


OPTIONS = "options"


# A flag's value arrives as text. pydantic reads numbers and booleans; these read the rest.


def read_literal(value: Any) -> Any:
    """A text that is Python's or JSON's way to write a value becomes that value."""
    if isinstance(value, str):
        for read in (ast.literal_eval, json.loads):  # JSON has null, true and false.
            with contextlib.suppress(
                SyntaxError, ValueError, TypeError, RecursionError, MemoryError
            ):
                return read(value)
    return value


def _literal(value: Any) -> Any:
    is_written_out = isinstance(value, str) and (
        value == "None" or value.startswith(("[", "(", "{"))
    )
    return read_literal(value) if is_written_out else value


def _listed(value: Any) -> Any:
    value = _literal(value)
    if isinstance(value, str):
        return [item.strip() for item in value.strip("[]()").split(",") if item.strip()]
    return [value] if isinstance(value, int | float | os.PathLike) else value


def _path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def plain(value: Any) -> Any:
    """What JSON can hold, in place of paths and NumPy's numbers."""
    if hasattr(value, "items"):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(plain, value)]
    return value.tolist() if hasattr(value, "tolist") else _path(value)


def _option(value: Any) -> Any:
    """Its method's file says what type it has, so a flag's text is read only there."""
    items = value if isinstance(value, list | tuple) else [value]
    if not all(item is None or isinstance(item, str | int | float) for item in items):
        raise ValueError("an option is a number, a text, true or false, or a list of those")
    if not all(math.isfinite(item) for item in items if isinstance(item, float)):
        raise ValueError("give a finite number")
    return tuple(items) if items is value else value


def _pair(value: Any) -> Any:
    """From SOURCE:TARGET, A+B:TARGET, a bare TARGET, or (source or sources, target)."""
    if isinstance(value, str):
        sources, _, target = value.rpartition(":")
        return [name for name in sources.split("+") if name], target
    if isinstance(value, list | tuple) and value and isinstance(value[0], str | os.PathLike):
        return [value[0]], *value[1:]
    return value


def _separator(value: str) -> str:
    if value in ("tab", "\\t"):
        return "\t"
    if len(value) > 1:
        raise ValueError("give one character, or tab")
    return value


def _optimizer(value: Any) -> Any:
    if not isinstance(value, str):
        raise ValueError(
            "a run folder must be able to name it. Give it a name at the top of a file, and set "
            'this key to "FILE.py:NAME"'
        )
    return value


def _encoding(name: str) -> str:
    try:
        b" ".decode(name or "utf-8", "ignore")
    except LookupError:
        raise ValueError("Python knows no such encoding") from None
    return name


T = TypeVar("T")
Maybe = Annotated[T | None, BeforeValidator(_literal)]
Several = Annotated[tuple[T, ...], BeforeValidator(_listed)]
ByName = Annotated[dict[str, T], BeforeValidator(plain), BeforeValidator(_literal)]
Text = Annotated[str | None, BeforeValidator(lambda value: None if value == "None" else value)]
Index = Annotated[int, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Limit = Maybe[Count]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Weight = Annotated[float, Field(ge=0)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Words = Literal["random", "informative", "uninformative"]
NameOrPath = Annotated[str, BeforeValidator(_path)]
Pair = Annotated[tuple[tuple[NameOrPath, ...], NameOrPath], BeforeValidator(_pair)]


class Section:
    __pydantic_config__ = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


@dataclass(frozen=True)
class DataConfig(Section):
    benchmark: NameOrPath = key("", changes="by content")
    source: Several[NameOrPath] = key((), changes="by content")
    target: NameOrPath = key("", changes="by content")
    text_column: str = "text"
    pair_column: str = ""
    label_column: str = key("label", changes="by content")
    domain_column: str = ""
    target_text_column: str = key("", changes="by content")
    header_row: Maybe[Index] = key(None, changes="by content")
    separator: Annotated[str, AfterValidator(_separator)] = key("", changes="by content")
    encoding: Annotated[str, AfterValidator(_encoding)] = key("", changes="by content")
    positive_label: str = ""
    best_source: bool = False
    holdout: Share = 0.1
    shots: Limit = key(None, most=100_000_000)
    cut_unlabelled: bool = False
    extra_unlabelled: bool = False
    max_length: Annotated[int, Field(ge=8)] = key(256, open_to_auto=True, most=1_000_000)
    test: NameOrPath = key("", changes="by content")
    label_map: ByName[str | None] = key(dict, changes="by content")
    one_text_per_line: bool = key(False, changes="by content")
    one_text_per_file: Maybe[bool] = key(None, changes="by content")
    target_labels: Several[NameOrPath] = key((), changes="by content")


@dataclass(frozen=True)
class ModelConfig(Section):
    name: NameOrPath = key("google/flan-t5-small", changes="by content", open_to_auto=True)
    revision: str = key("", changes="by content")
    peft: Literal["ia3", "adapter", "lora", "none"] = key("ia3", open_to_auto=True)
    lora_rank: Count = key(8, most=4096)
    lora_alpha: Positive = 8.0
    classifier: Literal["", "prompt", "head"] = ""
    head: Literal["linear", "tanh"] = "linear"
    keep_head: bool = True
    pooling: Literal["auto", "pooler", "cls", "mean", "max", "last"] = "auto"
    prefix: Text = None
    dtype: Literal["float32", "bfloat16", "auto"] = "float32"
    dropout: Maybe[Share] = None
    attention: Literal["auto", "fused", "plain"] = key("auto", changes="freely")
    attention_dropout: Literal["shared", "independent"] = "shared"
    remat: bool = key(False, changes="freely")
    scan: Maybe[bool] = key(None, changes="freely")


@dataclass(frozen=True)
class PromptConfig(Section):
    template: str = ""
    label_words: ByName[str] = key(dict)
    chat: bool = True


@dataclass(frozen=True)
class MaskingConfig(Section):
    rate: Annotated[float, Field(gt=0, le=1)] = 0.15
    words: Words = "random"
    at_inference: Several[Words] = key((), changes="freely")
    instruction: str = "Fill in the blanks:"
    blank: str = ""
    separator: str = ""
    sentinels: Maybe[bool] = None


@dataclass(frozen=True)
class JointConfig(Section):
    ramp: Literal["tanh", "linear", "constant"] = "tanh"


@dataclass(frozen=True)
class UdalmConfig(Section):
    weight: Maybe[Annotated[float, Field(gt=0, le=1)]] = 1 / 9  # As in its authors' code.


@dataclass(frozen=True)
class TaskVectorsConfig(Section):
    scale: float = 1.0


@dataclass(frozen=True)
class AlignmentConfig(Section):
    # Where these four are empty, each method has its own choice.
    weight: Maybe[Weight] = None
    features: Literal["", "vector", "layers", "logits"] = ""
    schedule: Literal["", "fixed", "trade_off", "two_phase"] = ""
    kernel_scales: Several[Positive] = key((), most=100)
    quartic_coral: bool = False
    critic_learning_rate: Positive = 1e-4


@dataclass(frozen=True)
class CepcConfig(Section):
    recipe: Literal["paper", "released"] = "paper"
    lambdas: Annotated[Several[Weight], Field(min_length=1)] = key(
        (1.0, 0.1, 0.01, 0.001, 0.0001), most=100
    )
    given_lambdas: Several[Weight] = ()
    selection: Literal["agreement", "meta_target"] = "agreement"
    ramp: bool = False
    alpha: Weight = 0.9
    use_capacity: bool = True
    use_cost: bool = True
    use_medium: bool = True
    teachers: Literal["", "live", "stored"] = ""

    @property
    def title(self) -> str:
        """The recipe's name, and how the last stage departs from it."""
        own = "stored" if self.recipe == "released" else "live"
        changes = []
        if self.teachers not in ("", own):
            changes.append(f"{self.teachers} teachers")
        if not self.use_medium:
            changes.append("no medium heads")
        return f"{self.recipe} with {' and '.join(changes)}" if changes else self.recipe


@dataclass(frozen=True)
class SelfTrainingConfig(Section):
    rounds: Count = key(1, most=1000)
    share: Annotated[float, Field(gt=0, le=1)] = 0.6
    anchor: ByName[Weight] = key(dict)
    loosen: bool = True
    after_feuda: bool = False


@dataclass(frozen=True)
class AutoConfig(Section):
    teachers: Maybe[Several[NameOrPath]] = None


@dataclass(frozen=True)
class TargetLabelsConfig(Section):
    steps: Count = key(40, most=10_000_000)
    folds: Index = key(5, most=100)
    random: Maybe[bool] = None
    new_classes: Several[str] = key((), changes="by content")


@dataclass(frozen=True)
class TrainConfig(Section):
    steps: Limit = key(500, open_to_auto=True, most=10_000_000)
    epochs: Count = key(3, open_to_auto=True, most=10_000)
    epoch_of: Literal["one_source", "all_sources"] = "one_source"
    batch_size: Count = key(8, open_to_auto=True, most=65_536)
    microbatches: Count = key(1, most=65_536)
    learning_rate: Maybe[Positive] = key(None, open_to_auto=True)
    warmup: Share = key(0.06, open_to_auto=True)
    clip_norm: Maybe[Positive] = 1.0
    optimizer: Annotated[str, BeforeValidator(_optimizer)] = "adam"
    schedule: Literal["linear", "constant", "cosine"] = "linear"
    weight_decay: Maybe[Weight] = None
    layer_decay: Maybe[Annotated[float, Field(gt=0, le=1)]] = None
    balance_classes: bool = key(False, open_to_auto=True)
    balance_lengths: bool = True
    row_width: Limit = key(None, most=65_536)
    steps_per_call: Limit = key(None, changes="freely", most=10_000)
    checkpoint_every: Limit = key(None, changes="freely")
    eval_every: Limit = key(None, changes="freely", whole_sweep=True)
    log_every: Count = key(10, changes="freely")
    progress: bool = key(True, changes="freely")
    keep: Literal["models", "scores"] = key("models", changes="freely", whole_sweep=True)


@dataclass(frozen=True)
class ReportConfig(Section):
    metric: Literal["accuracy", "f1", "macro_f1"] = "accuracy"
    baseline: str = ""
    embedding_map: bool = key(False, whole_sweep=False)
    quote_texts: bool = key(False, whole_sweep=False)
    select: bool = False
    published: Literal["", "amazon", "mnli", "gpt2", "incident", "illness"] = ""


@dataclass(frozen=True)
class MeshConfig(Section):
    max_devices: Limit = None
    max_stack: Limit = None
    fsdp: Count = key(1, most=65_536)
    workers: Limit = key(None, most=4096)
    distributed: bool = key(False, changes="per job")
    coordinator: str = key("", changes="per job")
    processes: Limit = key(None, changes="per job", most=65_536)
    process_id: Maybe[Index] = key(None, changes="per job")
    timeout: Annotated[int, Field(ge=5)] = key(100, changes="per job", most=1_000_000)


@dataclass(frozen=True)
class SweepConfig(Section):
    methods: Several[NameOrPath] = ()
    variants: ByName[dict[str, Any]] = key(dict)
    pairs: Several[Pair] = ()
    seeds: Several[Seed] = ()
    grid: ByName[Annotated[Several[Any], Field(min_length=1)]] = key(dict)


@dataclass(frozen=True)
class Config(Section):
    method: NameOrPath = "feuda"
    seed: Seed = 0
    data: DataConfig = key(DataConfig)
    model: ModelConfig = key(ModelConfig)
    prompt: PromptConfig = key(PromptConfig)
    masking: MaskingConfig = key(MaskingConfig)
    feuda_joint: JointConfig = key(JointConfig)
    task_vectors: TaskVectorsConfig = key(TaskVectorsConfig)
    udalm: UdalmConfig = key(UdalmConfig)
    alignment: AlignmentConfig = key(AlignmentConfig)
    cepc: CepcConfig = key(CepcConfig)
    self_training: SelfTrainingConfig = key(SelfTrainingConfig)
    auto: AutoConfig = key(AutoConfig)
    target_labels: TargetLabelsConfig = key(TargetLabelsConfig)
    train: TrainConfig = key(TrainConfig)
    report: ReportConfig = key(ReportConfig, changes="freely", whole_sweep=True)
    mesh: MeshConfig = key(MeshConfig, changes="freely", whole_sweep=True)
    sweep: SweepConfig = key(SweepConfig, changes="freely", whole_sweep=True)
    start_from: NameOrPath = key("", changes="by content", whole_sweep=True)
    # A section whose keys a method's own file names.
    options: ByName[Annotated[Any, AfterValidator(_option)]] = key(dict)

    @property
    def is_sweep(self) -> bool:
        return self.sweep != SweepConfig()


def _keys(record: Any, prefix: str = "", **inherited: Any) -> Iterator[tuple[str, Facts]]:
    for one in fields(record):
        facts = inherited | one.metadata.get("facts", {})
        if is_dataclass(one.type):
            yield from _keys(one.type, f"{one.name}.", **facts)
        elif one.name != OPTIONS:
            yield prefix + one.name, Facts(**facts)


KEYS = dict(_keys(Config))


def is_option(key: str) -> bool:
    return key.startswith(f"{OPTIONS}.")


def keys_that_change(*how: str) -> set[str]:
    return {name for name, facts in KEYS.items() if facts.changes in how}
