"""The public interface, against its record in surface.txt. A released line never leaves that file.

After adding to the interface, record it:  python -m tests.test_surface
"""

import argparse
import dataclasses
import inspect
import typing
from pathlib import Path

import jaxuda
import jaxuda.losses
from jaxuda.cli.flags import _parser
from jaxuda.config.files import SHIPPED
from jaxuda.config.freeze import flatten
from jaxuda.config.schema import OPTIONS, Config
from jaxuda.data.loading import BENCHMARKS, PAIRINGS
from jaxuda.methods import METHODS
from jaxuda.methods.task import Task
from jaxuda.models.classifiers import Outputs
from jaxuda.training.stage import Forward, Result, Stage
from tests.support.processes import ROOT

RECORD = Path(__file__).with_name("surface.txt")


def flags(parser, command="jaxuda"):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from flags(inner, f"jaxuda {name}")
        elif "--help" not in action.option_strings:
            usual = action.default not in (None, False, "", [], argparse.SUPPRESS)
            notes = " VALUE" * (action.nargs != 0) + " (required)" * action.required
            yield f"{command} {action.option_strings[0]}{notes}" + f" = {action.default}" * usual


def arguments(name, function):
    for place, given in enumerate(inspect.signature(function).parameters.values()):
        if given.name != "self" and given.kind != given.VAR_KEYWORD:
            where = "*" if given.kind == given.KEYWORD_ONLY else place
            default = "" if given.default is given.empty else f"={given.default!r}"
            yield f"{name}({where}: {given.name}{default})"


def python_names():
    for module in (jaxuda, jaxuda.losses):
        for name in module.__all__:
            value, title = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(value):
                yield from arguments(title, value)
                continue
            yield f"class {title}({value.__base__.__name__})"
            if value is jaxuda.AdaptiveClassifier:
                yield from arguments(title, value)
            for attribute, member in vars(value).items():
                if not attribute.startswith("_") and inspect.isfunction(member):
                    yield from arguments(f"{title}.{attribute}", member)


def config_keys():
    yield from (f"config {key}.NAME" for key in [OPTIONS] if hasattr(Config(), key))
    yield from (f"config sweep.pairs may be {word!r}" for word in PAIRINGS)
    for key, default in flatten(Config()).items():
        yield f"config {key} = {default!r}"
        section, _, name = key.rpartition(".")
        kind = typing.get_type_hints(type(getattr(Config(), section)) if section else Config)[name]
        for one in (kind, *typing.get_args(kind)):
            if typing.get_origin(one) is typing.Literal:
                yield from (f"config {key} may be {value!r}" for value in typing.get_args(one))


def what_a_method_is_given():
    names = "labelled unlabelled weight stage language stream views supervised scoring"
    for name in (*names.split(), "label_indices", "same_on_all_hosts"):
        yield from arguments(f"task.{name}", getattr(Task, name))
    for title, kind, public in (
        ("task.", Task, "options source labels width start_params"),
        ("result.", Result, "params state outputs"),
    ):
        yield from (title + name for name in public.split() if hasattr(kind, name))
    yield from arguments("model", Forward.__call__)
    for title, kind, public in (
        ("task.", Task, {"config", "sources", "target_texts"}),
        ("task.stage: ", Stage, {"options", "start", "extra", "state"}),
    ):
        yield from (title + f.name for f in dataclasses.fields(kind) if f.name in public)
    yield from (f"model(batch).{name}" for name in Outputs._fields)


def surface():
    shipped = sorted(p.relative_to(SHIPPED).with_suffix("") for p in SHIPPED.rglob("*.py"))
    return [
        *flags(_parser()),
        *python_names(),
        *config_keys(),
        *(f"method {name}" for name in METHODS),
        *(f"benchmark {name}" for name in BENCHMARKS),
        *(f"shipped config {name.as_posix()}" for name in shipped),
        *what_a_method_is_given(),
    ]


def test_nothing_recorded_is_gone_or_changed():
    now = set(surface())
    optional = {f"{line} (required)" for line in now}  # A flag may cease to be required.
    assert set(RECORD.read_text().splitlines()) - now - optional == set()


def test_everything_public_is_recorded():
    assert set(surface()) - set(RECORD.read_text().splitlines()) == set()


def test_the_reference_gives_every_function_as_it_is():
    page = (ROOT / "docs/api.md").read_text()
    members = {f"model.{n}": f for n, f in vars(jaxuda.Classifier).items() if n[0] != "_"}
    named = {n: getattr(m, n) for m in (jaxuda, jaxuda.losses) for n in m.__all__} | members
    for name, value in named.items():
        if inspect.isclass(value):
            assert f"`{name}`" in page
            continue
        given = inspect.signature(value).parameters.values()
        bare = [one.replace(annotation=one.empty) for one in given if one.name != "self"]
        assert f"`{name}{inspect.Signature(bare)}`" in page


def test_the_usage_page_names_every_flag():
    lines = (ROOT / "docs/usage.md").read_text().replace("\\\n", "").splitlines()
    for flag in flags(_parser()):
        command, _, rest = flag.removeprefix("jaxuda ").partition("--")
        own = [line for line in lines if line.startswith(f"jaxuda {command or '--'}")]
        assert f"--{rest.split()[0]}" in " ".join(own), flag


if __name__ == "__main__":
    recorded = RECORD.read_text().splitlines()
    RECORD.write_text("".join(f"{line}\n" for line in dict.fromkeys([*recorded, *surface()])))
