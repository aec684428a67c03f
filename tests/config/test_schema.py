"""The facts that each key carries."""

import re

from jaxuda.config.schema import ADDED_KEYS, KEYS, keys_that_change
from jaxuda.methods import METHODS
from tests.support.processes import ROOT

PAGE = (ROOT / "docs/run-folder.md").read_text()


def test_a_keys_readers_are_methods():
    assert {name for facts in KEYS.values() for name in facts.read_by} <= METHODS.keys()


def test_the_docs_list_the_keys_that_may_change_on_a_resume():
    section = PAGE.partition("These may change")[2].partition("Any other change")[0]
    named = {x if "." in x else f"data.{x}" for x in re.findall(r"`([\w.*]+)`", section)}
    named |= {"sweep.*", "data.source", "data.target", "model.name", "start_from"}  # Said in words.
    listed = {key for key in KEYS if {key, key.partition(".")[0] + ".*"} & named}
    assert listed == keys_that_change("freely", "by content", "per job")


def test_the_docs_say_how_the_release_behaved():
    for key, value in ADDED_KEYS.items():
        assert (
            value in (None, "", {}, ())
            or key.startswith("target_labels.")
            or f"`{key}={str(value).lower()}`" in PAGE
        )
