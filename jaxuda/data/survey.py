"""What a user should know of their data before training on it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from jaxuda.data.domains import Domain, Text, joined, parts, pool
from jaxuda.data.problem import Problem
from jaxuda.data.text.codecs import Codec, PromptCodec

_RARE = 10  # Rows.
_NOTABLE = {"truncated_share": 0.1, "unknown_share": 0.02}


def _token_shares(codec: Codec, texts: tuple[Text, ...]) -> dict[str, float]:
    """Of the texts that are shortened, and of their tokens that the model does not know."""
    truncated, tokens, unknown = codec.inputs(texts).counts.sum(axis=0).tolist()
    return {
        "truncated_share": truncated / max(1, len(texts)),
        "unknown_share": unknown / max(1, tokens),
    }


def survey(problem: Problem, codec: Codec | None) -> dict[str, Any]:
    """The facts of each domain, and the warnings. A source's held-out rows count too."""
    sources = [
        Domain(train.name, train.texts + test.texts, train.labels + test.labels)
        for train, test in zip(problem.sources, problem.source_tests, strict=True)
    ]
    scored, apart = problem.target_test, problem.target_train
    target = Domain((scored if apart is None else apart).name, problem.target_texts, ())
    facts = [
        _facts(d) | (_token_shares(codec, d.texts) if codec else {}) for d in (*sources, target)
    ]
    facts[-1]["labels"] = _counts(scored.labelled())
    warnings = [*problem.notes, *_of_labels(sources, problem.labels)]
    for domain in facts:
        warnings += _of_texts(domain)
    across = Counter(text for source in sources for text in _keys(source))
    if shared := sum(count > 1 for count in across.values()):
        warnings.append(f"{shared} texts are in more than one source.")
    if leaked := len(across.keys() & _keys(target)):
        effect = ", which flatters its score" * (apart is None)
        warnings.append(f"{leaked} of the target's texts are also in a source{effect}.")
    found: dict[str, Any] = {"sources": facts[:-1], "target": facts[-1], "warnings": warnings}
    if apart is not None:
        found["test"] = _facts(scored) | (_token_shares(codec, scored.texts) if codec else {})
        found["test"]["labels"] = facts[-1]["labels"]
        for side, texts in {"a source": across.keys(), "the target's texts": _keys(target)}.items():
            if shared := sum(_key(text) in texts for text in scored.texts):
                warnings.append(
                    f"{shared} of the {len(scored)} test rows of {scored.name} are also in {side}, "
                    "which can flatter the score."
                )
    if isinstance(codec, PromptCodec):
        warnings += codec.warnings
        return found | {"prompt": {"template": codec.template, "label_words": codec.label_words}}
    return found


def _facts(domain: Domain) -> dict[str, Any]:
    worded = [_key(text) for text in domain.texts if all(map(str.strip, parts(text)))]
    return {
        "name": domain.name,
        "rows": len(domain),
        "labels": _counts(domain),
        "empty": len(domain) - len(worded),
        "duplicates": len(worded) - len(set(worded)),
    }


def _of_texts(facts: dict[str, Any]) -> Iterator[str]:
    name = facts["name"]
    if facts["empty"]:
        yield f"{name}: {facts['empty']} of {facts['rows']} texts are empty or missing."
    if facts["duplicates"]:
        yield f"{name}: {facts['duplicates']} rows are duplicates of an earlier text."
    if facts.get("truncated_share", 0) > _NOTABLE["truncated_share"]:
        yield (
            f"{name}: {facts['truncated_share']:.0%} of the texts are truncated. "
            "Raise data.max_length."
        )
    if facts.get("unknown_share", 0) > _NOTABLE["unknown_share"]:
        yield (
            f"{name}: {facts['unknown_share']:.0%} of the tokens are unknown to the model. "
            "Choose one that knows this language."
        )


def _of_labels(sources: Sequence[Domain], classes: Sequence[str]) -> Iterator[str]:
    whole = pool(sources)
    if rare := {label: count for label, count in _counts(whole).items() if count < _RARE}:
        listed = ", ".join(f"{label!r} ({count})" for label, count in [*rare.items()][:20])
        yield f"These labels are rare, with under {_RARE} rows: {listed}. Are any misspelt?"
    for source in sources:
        if absent := sorted(set(classes) - set(source.labels)):
            yield f"{source.name} has no row of {absent[:20]}."
    given = defaultdict(set)
    for text, label in zip(whole.texts, whole.labels, strict=True):
        given[_key(text)].add(label)
    if disputed := sum(len(labels) > 1 for labels in given.values()):
        yield f"{disputed} source texts have copies with different labels."


def _counts(domain: Domain) -> dict[str, int]:
    return dict(sorted(Counter(domain.labels).items()))


def _key(text: Text) -> str:
    return " ".join(joined(text).casefold().split())


def _keys(domain: Domain) -> set[str]:
    return set(map(_key, domain.texts)) - {""}
