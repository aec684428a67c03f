"""Every command that the docs print, on tiny models. The docs' Python is in test_docs.py."""

import argparse
import importlib
import re
import shlex
import shutil
import subprocess

import pandas as pd
import pytest

import jaxuda
from jaxuda.api import prepare_run
from jaxuda.cli.flags import parse
from jaxuda.config.files import get_config
from jaxuda.config.freeze import freeze, override
from tests.support import tiny
from tests.support.processes import ROOT, python

# These are run from top to bottom by tests of their own.
APART = {"tutorial.md", "new-method.md"}
PAGES = [ROOT / "README.md", *sorted(p for p in ROOT.glob("docs/*.md") if p.name not in APART)]
OURS = re.compile(r"(?:^jaxuda|python launch\.py) (.*?)'?$")
# What needs a cluster or an accelerator, or changes the environment.
NOT_RUN = ("gcloud", "git archive", "tar -xf", "sbatch", "pip ", "python3 -m uv", ". .venv")
_RECORD = "python -m tests.test_surface"


def lines_of(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    inline = re.findall(r"(?<!`)`(python (?:-m|launch.py) (?!.*FILE)[^`]+)`", page.read_text())
    lines = "".join(blocks).replace("\\\n", "").splitlines() + inline
    return [line.partition("  #")[0].strip() for line in lines]


LINES = list(dict.fromkeys(line for page in PAGES for line in lines_of(page)))


class Parsed(Exception):
    pass


@pytest.mark.parametrize("line", LINES)
def test_a_line_names_only_what_exists(line, monkeypatch):
    """All that is asked of `compile`, `make` and the benchmarks, which have tests elsewhere."""
    if ours := OURS.search(line):
        freeze(parse(shlex.split(ours[1])).changes)
    elif line.startswith("--config."):
        freeze(parse(["--config=quickstart", *shlex.split(line)]).changes)
    elif line.startswith("make "):
        subprocess.run(["make", "--dry-run", *line.split()[1:]], cwd=ROOT, check=True)
    elif benchmark := re.search(r"python -m (benchmarks\.[\w.]+)(.*)", line):
        parse_args = argparse.ArgumentParser.parse_args

        def only_parse(parser, words=None):
            raise Parsed(parse_args(parser, shlex.split(benchmark[2])))

        monkeypatch.setattr(argparse.ArgumentParser, "parse_args", only_parse)
        with pytest.raises(Parsed):
            importlib.import_module(benchmark[1]).main()
    else:
        assert line.startswith(
            (
                *NOT_RUN,
                "python shipped/",
                "benchmarks/papers.sh ",
                "python3 jaxuda-kit.pyz ",
                _RECORD,
            )
        )


@pytest.mark.slow
def test_the_commands_run_in_the_order_of_their_pages(
    shrink, bert_folder, command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "results", "results")
    kitchen, concerts = tiny.reviews("kitchen"), tiny.reviews("concerts")
    for name, rows in {"labelled": kitchen, "A": kitchen[:40], "B": kitchen[40:80]}.items():
        rows.to_csv(f"{name}.csv", index=False)
    for name in ("unlabelled", "new", "C"):
        concerts[["text"]].to_csv(f"{name}.csv", index=False)
    small = ["--model", bert_folder, "--steps=2", "--config.mesh.max_devices=1"]

    def prepare_shrunk(config, changes, *rest):
        return prepare_run(shrink(override(get_config(config), changes)), {}, *rest)

    for line in LINES:
        if line.startswith("python shipped/"):
            words = shlex.split(line)[1:]
            [label] = jaxuda.load("runs/mine").predict(words[1:])
            assert python(*words, cwd=tmp_path).stdout.startswith(f"{label}\t")
        if not (ours := OURS.search(line)) or ours[1].startswith("compile"):
            continue
        words = shlex.split(ours[1].replace("gs://", ""))  # test_bucket.py has a stand-in.
        if "--labels" in words:
            sample = pd.read_excel("sample.xlsx")
            known = sample.text.map(concerts.set_index("text").label)
            sample.assign(label=known).to_excel("sample.xlsx", index=False)
        with monkeypatch.context() as patch:
            if "--start_from" in words:
                words += ["--config.target_labels.steps=2", "--config.target_labels.folds=0"]
            elif words[0] == "adapt":
                words += small
            else:
                patch.setattr(
                    "jaxuda.cli.commands.configure", lambda *x: freeze(shrink(override(*x)))
                )
                patch.setattr("jaxuda.api.prepare_run", prepare_shrunk)
            status, _, errors = command(*words)
        assert status == 0, (line, errors)
