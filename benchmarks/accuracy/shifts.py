"""Tasks with a real domain shift: 20 to develop `auto` on, 16 to report, or a folder's own."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxuda.config.freeze import freeze
from jaxuda.data.benchmarks.tweets import ILLNESS, INCIDENT
from jaxuda.data.domains import Domain, parts, pool, text_key
from jaxuda.data.loading import load_problem

# As SET/SOURCE:TARGET, or as SET/TARGET with the set's other domains as sources.
DEVELOPMENT = (
    *("incident/flood", "incident/quake", "illness/cancer", "illness/parkinson"),
    *("crisislex/alberta_floods", "crisislex/ny_train_crash"),
    *("amazon/apparel:MR", "amazon/MR:apparel"),
    *("offensive/olid:davidson", "offensive/davidson:olid"),
    *("emotion/isear:tweets", "emotion/reddit:isear"),
    *("intents/clinc:hwu", "intents/hwu:clinc", "issue_type/vscode", "issue_type/opencv"),
    *("se_sentiment/stackoverflow_posts:github", "se_sentiment/github:api_reviews"),
    *("stance/abortion", "stance/hillary"),
)
REPORTED = (
    *("incident/explosion", "incident/hurricane", "illness/diabetes", "illness/alzheimer"),
    *("crisislex/colorado_wildfires", "crisislex/la_airport_shootings"),
    *("amazon/books:baby", "amazon/camera_photo:books", "emotion/tweets:reddit"),
    *("issue_type/react", "issue_type/bitcoin"),
    "se_sentiment/github:stackoverflow_posts",
    "se_sentiment/stackoverflow_posts:library_sentences",
    *("stance/feminist", "mnli/travel:fiction", "news_multilingual/english:french"),
)
OTHER_LANGUAGES = "news_multilingual/french:english", "news_multilingual/english:swahili"
LISTS = {"development": DEVELOPMENT, "reported": REPORTED, "other_languages": OTHER_LANGUAGES}

KEYS = {"data.max_length": 96, "train.progress": False}

_SOURCE_ROWS, _REVIEW_ROWS, _TARGET_ROWS = 2000, 1000, 1000
_NO_CLASSES = "Not labeled", "Not applicable"
_TWEETS = {"incident": INCIDENT, "illness": ILLNESS}
_SKEW = 4


class Shift(NamedTuple):
    name: str
    sources: list[Domain]
    target: Domain
    unseen: Domain  # Other rows of the target, which no stage reads.

    @property
    def skewed_target(self) -> Domain:
        """One class, chosen by the task's name, keeps a quarter of its rows."""
        classes, counts = np.unique(self.target.labels, return_counts=True)
        rng = np.random.default_rng(list(self.name.encode()))
        is_cut = np.array(self.target.labels) == rng.choice(classes[counts >= _SKEW])
        return self.target.take(np.flatnonzero(~is_cut | (np.cumsum(is_cut) % _SKEW == 1)))


def task_names(given: Sequence[str]) -> list[str]:
    """Of lists, of tasks, and of a folder of sets, in which each domain is then a target."""
    names = []
    for one in given:
        if one in LISTS:
            names += LISTS[one]
        elif Path(one).is_dir():
            names += [str(path.with_suffix("")) for path in sorted(Path(one).glob("*/*.csv"))]
        else:
            names.append(one)
    return names


def short_name(name: str) -> str:
    """For a file, or a table's row."""
    return "-".join(Path(name).parts[-2:]).replace(":", "-to-")


def read_shift(name: str) -> Shift:
    """No text stands twice, and a target has only classes that its sources have."""
    place, _, sides = name.rpartition("/")
    source_name, _, target_name = sides.rpartition(":")
    domains = _read_set(place, [x for x in (source_name, target_name) if x])
    seen: set[str] = set()
    target = _distinct(domains.pop(target_name), seen)
    sources = [domains[source_name]] if source_name else list(domains.values())
    each = (_REVIEW_ROWS if place == "amazon" else _SOURCE_ROWS) // len(sources)
    sources = [_first(_distinct(one, seen), each) for one in sources]

    classes = set(pool(sources).labels)
    target = target.take(row for row, label in enumerate(target.labels) if label in classes)
    rows = min(_TARGET_ROWS, 2 * len(target) // 3)
    unseen = _first(target.take(range(rows, len(target))), _TARGET_ROWS)
    return Shift(short_name(name), sources, _first(target, rows), unseen)


def as_table(domain: Domain, labelled: bool = True) -> pd.DataFrame:
    table = pd.DataFrame(map(parts, domain.texts)).rename(columns={0: "text", 1: "pair"})
    return table.assign(label=domain.labels) if labelled else table


def keys_for(shift: Shift) -> dict[str, object]:
    return KEYS if isinstance(shift.target.texts[0], str) else KEYS | {"data.pair_column": "pair"}


def _read_set(place: str, named: Sequence[str]) -> dict[str, Domain]:
    if place in ("amazon", "mnli", *_TWEETS):
        *sources, target = _TWEETS[place].domains if place in _TWEETS else named
        keys = {"data.benchmark": place, "data.source": sources, "data.target": target}
        problem = load_problem(freeze(keys | {"data.holdout": 0}))
        domains = [*problem.sources, problem.target_train or problem.target_test]
        return dict(zip([*sources, target], domains, strict=True))
    data = Path(os.environ.get("JAXUDA_DATA", ""))
    folders = [x for x in (Path(place), data / "shifts" / place, data / place) if x.is_dir()]
    if not folders:
        raise SystemExit(f"There is no set {place}. Name the folder of the sets in JAXUDA_DATA.")
    found = {}
    for path in sorted(folders[0].glob("*.csv")):
        table = pd.read_csv(path, dtype=str, keep_default_na=False)
        table = table[~table["label"].isin(_NO_CLASSES)]
        found[path.stem] = Domain(path.stem, tuple(table["text"]), tuple(table["label"]))
    return found


def _distinct(domain: Domain, seen: set[str]) -> Domain:
    """In a random order, without the texts that are `seen` already. It adds to those."""
    rows = []
    for row in np.random.default_rng(0).permutation(len(domain)):
        if (key := text_key(domain.texts[row])) and key not in seen:
            seen.add(key)
            rows.append(row)
    return domain.take(rows)


def _first(domain: Domain, rows: int) -> Domain:
    return domain.take(range(min(rows, len(domain))))
