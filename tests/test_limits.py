"""Each limit of docs/limits.md gives exit 2. benchmarks/limits.py has their time and memory."""

import json
import re

import pytest

import jaxuda
from benchmarks.limits import FILES, KEY_CASES
from jaxuda.config.freeze import freeze
from jaxuda.config.schema import KEYS
from tests.support.processes import ROOT, adapt_flags, python

PAGE = (ROOT / "docs/limits.md").read_text()


@pytest.mark.slow
def test_every_refusal_takes_under_10_seconds_of_a_core_and_2_gb():
    """In processor time, which other work on the machine hardly changes."""
    done = python("-m", "benchmarks.limits")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("| 2 |") == len(FILES) + 1


@pytest.mark.parametrize("change", KEY_CASES, ids=lambda change: str(change)[:50])
def test_a_key_beyond_its_limit_is_refused_before_any_file_is_read(change, command, tmp_path):
    keys = {"data.source": ["missing.csv"], "data.target": "missing.csv"} | change
    status, _, errors = command(*adapt_flags(keys, tmp_path / "run"))
    assert (status, bool(re.search("the limit is|twice", errors))) == (2, True), errors
    assert not (tmp_path / "run").exists()


def test_every_whole_number_key_has_a_limit_or_sizes_nothing():
    harmless = {"seed", "data.header_row", "mesh.max_devices", "mesh.max_stack", "mesh.process_id"}
    harmless |= {f"train.{name}_every" for name in ("checkpoint", "eval", "log")}

    def takes_only_whole_numbers(key):
        return accepts(key, 10**9) and not accepts(key, 0.5)

    def accepts(key, value):
        try:
            return bool(freeze({key: value}))
        except jaxuda.UsageError:
            return False

    whole = {key for key in KEYS if takes_only_whole_numbers(key)} - {"sweep.seeds"}
    assert {key for key in whole if not KEYS[key].most} == harmless
    for key, facts in KEYS.items():
        assert not facts.most or re.search(rf"`{key}`.*\| {facts.most:,}", PAGE), key


def test_a_folder_of_the_release_finishes_with_the_values_that_it_took(
    settings, bert_folder, tmp_path
):
    keys = settings | {"method": "source_only", "model.name": bert_folder, "sweep.seeds": [0]}
    first = jaxuda.run(keys, tmp_path)
    record = json.loads((path := tmp_path / "config.json").read_text())
    record["config"]["sweep"]["seeds"], record["config"]["data"]["encoding"] = [0, 0], "latin-99"
    path.write_text(json.dumps(record))
    assert jaxuda.run(keys | {"sweep.seeds": [0, 0]}, tmp_path) == first
