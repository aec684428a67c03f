import pytest

from jaxuda.config.freeze import freeze
from jaxuda.config.sweep import runs_of
from jaxuda.data.loading import load_problem
from jaxuda.errors import UsageError
from tests.support.resolving import with_flags


def texts(name):
    return tuple(f"row {n} of {name}" for n in range(20))


def write(folder, *names):
    for name in names:
        (path := folder / name).parent.mkdir(exist_ok=True)
        rows = [f"{text},{'ab'[n % 2]}" for n, text in enumerate(texts(name))]
        lines = texts(name) if name.endswith(".txt") else ["text,label", *rows]
        path.write_text("\n".join(lines))
    return {"data.benchmark": folder}


@pytest.fixture
def mixed(tmp_path):
    names = "a/train.csv", "a/a_test.csv", "a/Unlabeled.txt", "a/dev.csv", "v1.2.csv"
    return write(tmp_path, *names, "c/unlabelled.txt", "c/test.csv", "README.txt", ".DS_Store")


def test_a_target_is_adapted_to_without_its_test_rows(mixed):
    problem = load_problem(freeze(mixed | {"data.target": "a"}))
    assert problem.target_texts == texts("a/train.csv") + texts("a/Unlabeled.txt")
    assert (problem.target_test.name, problem.target_test.texts) == ("a", texts("a/a_test.csv"))
    assert problem.target_train.texts == texts("a/train.csv")
    assert [(x.name, len(x)) for x in (*problem.sources, *problem.source_tests)] == [
        ("v1.2", 18),
        ("v1.2", 2),
    ]
    [note] = problem.notes
    assert ("dev.csv" in note, "README.txt" in note, "DS_Store" in note) == (True, True, False)


def test_a_source_is_scored_on_its_test_file_and_a_lone_file_is_its_own(mixed):
    problem = load_problem(freeze(mixed | {"data.target": "v1.2"}))
    assert (problem.sources[0].texts, problem.source_test.texts) == (
        texts("a/train.csv"),
        texts("a/a_test.csv"),
    )
    assert problem.target_texts == problem.target_test.texts == texts("v1.2.csv")


def test_splits_need_no_folder(tmp_path):
    keys = write(tmp_path, "a_train.csv", "a_test.csv", "b.train.csv", "b-Test.csv", "contest.csv")
    problem = load_problem(freeze(keys | {"data.target": "a"}))
    assert [source.name for source in problem.sources] == ["b", "contest"]
    assert (problem.target_texts, problem.target_test.texts) == (
        texts("a_train.csv"),
        texts("a_test.csv"),
    )


@pytest.mark.parametrize(
    ("changes", "pairs"),
    [
        ({"sweep.pairs": "leave_one_out"}, ["a", "c", "v1.2"]),
        ({"sweep.pairs": "every_pair"}, ["v1.2→a", "a→c", "v1.2→c", "a→v1.2"]),
        ({"sweep.pairs": "every_pair", "data.target": "c"}, ["a→c", "v1.2→c"]),
    ],
)
def test_a_word_stands_for_the_pairs_whose_source_has_labels(mixed, changes, pairs):
    assert [run.pair for run in runs_of(with_flags(mixed, changes))] == pairs


def test_amazon_has_16_domains_and_the_papers_five_by_default(tiny_data):
    amazon = {"data.benchmark": "amazon"}
    assert len(with_flags(amazon, {"sweep.pairs": "every_pair"}).sweep.pairs) == 20
    for target, others in {"MR": 4, "kitchen_housewares": 5}.items():
        assert len(load_problem(freeze(amazon | {"data.target": target})).sources) == others
    assert len([*tiny_data.glob("amazon/*.train")]) == 16


@pytest.mark.parametrize(
    ("names", "keys", "message"),
    [
        (["a.csv"], {}, "fewer than two domains"),
        (["a.csv", "a.tsv", "b.csv"], {}, "the same split of a"),
        (["a/train.csv", "a/my_train.csv", "b.csv"], {}, "the same split"),
        (["a/test.csv", "b.csv"], {}, "only a test file"),
        (["a.csv", "b/test.csv"], {}, "but a has a train file"),
        (["a.csv", "b/test.csv"], {"data.source": "b"}, "no train file"),
        (["a/train.csv", "a/test.txt", "b.csv"], {}, "has no labels"),
        (["aa.csv", "b.csv"], {}, "Did you mean 'aa'"),
        ([], {"data.benchmark": "amazn"}, "Did you mean 'amazon'"),
    ],
)
def test_a_mistake_in_the_folder_is_named(tmp_path, names, keys, message):
    with pytest.raises(UsageError, match=message):
        load_problem(freeze(write(tmp_path, *names) | {"data.target": "a"} | keys))
