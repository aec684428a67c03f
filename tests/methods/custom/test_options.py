import pytest

import jaxuda
from jaxuda.commands.dry_run import plan_dry_run
from jaxuda.config.freeze import freeze
from jaxuda.config.options import check_options, options_of
from jaxuda.config.sweep import runs_of
from jaxuda.training.stacking import shape_of
from tests.support.processes import ROOT, adapt_flags
from tests.support.resolving import with_flags

CARRYING = str(ROOT / "tests/support/methods/carrying.py")


@pytest.fixture
def method(tmp_path):
    (path := tmp_path / "mine.py").write_text(
        "DEFAULTS = {'rate': 0.5, 'count': 2, 'on': True, 'kind': 'a'}\n"
        "DEFAULTS |= {'sizes': [1.0], 'any': None}\n"
        "def loss(model, batches, options, progress):\n"
        "    return options.count * options.rate * model(batches['x']).nll.mean(), {}\n"
        "def plan(task):\n"
        "    [x] = yield [task.stage('x', loss, {'x': task.labelled()}, options=task.options)]\n"
        "    return x\n"
    )
    return str(path)


@pytest.mark.parametrize(
    ("name", "given", "value"),
    [
        ("rate", "1e-3", 0.001),
        ("rate", "1", 1.0),
        ("count", "3", 3),
        ("on", "false", False),
        ("on", "False", False),
        ("kind", "soft labels", "soft labels"),
        ("kind", "1.10", "1.10"),
        ("kind", "None", "None"),
        ("sizes", "1,2.5", (1.0, 2.5)),
        ("sizes", 2, (2.0,)),
        ("any", "0.5", 0.5),
    ],
)
def test_a_value_takes_its_defaults_type(method, name, given, value):
    found = options_of(freeze({"method": method, f"options.{name}": given}))[name]
    assert repr(found) == repr(value)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"options.rat": 1}, "Did you mean 'options.rate'"),
        ({"options.rate": "high"}, "options.rate is 'high', but its default is 0.5"),
        ({"options.rate": "true"}, "a valid number"),
        ({"options.rate": "NaN"}, "a finite number"),
        ({"options.count": 2.5}, "a valid integer"),
        ({"options.on": 2}, "a valid boolean"),
        ({"options.sizes": "1,x"}, "a valid number"),
        ({"sweep.grid": {"options.cuont": [1]}}, "Did you mean 'options.count'"),
        ({"sweep.grid": {"options.count": [1, "x"]}}, "a valid integer"),
        ({"sweep.variants": {"x": {"method": "mmd", "options.rate": 1}}}, "no options in mmd"),
        ({"method": "mmd", "options.rate": 1}, "no options in mmd"),
    ],
)
def test_an_unknown_name_or_a_wrong_type_exits_2(
    method, settings, command, tmp_path, keys, message
):
    status, _, errors = command(
        *adapt_flags(settings | {"method": method} | keys, tmp_path / "run")
    )
    assert (status, message in errors) == (2, True), errors


def test_a_built_in_method_runs_once_beside_a_grid_of_options(method):
    config = jaxuda.get_config()
    config.options.count = 3
    config.sweep.methods, config.sweep.grid = ["mmd", method], {"options.rate": [0.1, 0.2]}
    found = [run.config.options for run in runs_of(freeze(config))]
    assert found == [{}, {"count": 3, "rate": 0.1}, {"count": 3, "rate": 0.2}]
    for other in ("mmd", CARRYING):
        check_options(narrowed := with_flags(config, {"method": other}))
        assert len(runs_of(narrowed)) == 1


@pytest.mark.parametrize(
    ("file", "name", "values", "shapes"),
    [
        ("", "rate", [1, 0.5], 1),
        ("", "count", [1, 2], 1),
        ("", "kind", ["a", "b"], 2),
        ("", "any", [0, 0.5], 2),
        (CARRYING, "neighbours", [1, 2], 2),  # The loss needs its value.
    ],
)
def test_runs_that_differ_only_in_numbers_can_stack(method, settings, file, name, values, shapes):
    keys = settings | {"method": file or method, "sweep.grid": {f"options.{name}": values}}
    [group] = plan_dry_run(freeze(keys), "cpu")
    assert (len(group.stages), len({*map(shape_of, group.stages)})) == (2, shapes)


def test_a_folder_keeps_its_options_and_may_gain_an_axis_of_them(method, settings, tmp_path):
    keys = settings | {"method": method}
    [first] = jaxuda.run(keys | {"options.count": 3}, tmp_path / "one")
    assert jaxuda.run(keys | {"options.rate": "0.5"}, tmp_path / "one") == [first]
    with pytest.raises(jaxuda.UsageError, match=r"options\.rate: was 0\.5, is now 0\.1"):
        jaxuda.run(keys | {"options.rate": 0.1}, tmp_path / "one")

    keys |= {"sweep.seeds": [0]}
    jaxuda.run(keys, tmp_path / "sweep")
    jaxuda.run(keys | {"sweep.grid": {"options.rate": [0.5, 0.1]}}, tmp_path / "sweep")
    assert len([*tmp_path.glob("sweep/stages/*")]) == 2
