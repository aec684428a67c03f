import errno
import hashlib
import json
import os
import shutil

import pytest

import jaxuda
from jaxuda.errors import UsageError
from jaxuda.models.pretrained.hub import find_pretrained
from tests.support.processes import adapt_flags, python, serve
from tests.support.store import STORED

COMMIT = "c0ffee" + "0" * 34
FIND = "from jaxuda.models.pretrained.hub import *; print(find_pretrained('acme/t5').revision)"


def hub(folder):
    """Answers as the Hub does, for the one model acme/t5."""
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    files["pytorch_model.bin"] = b"not wanted"

    def answer(path):
        if path.startswith("/api/models/acme/t5/tree/"):
            listing = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in files]
            return 200, {}, json.dumps(listing).encode()
        if not path.startswith("/acme/t5/resolve/"):
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        body = files[path.rpartition("/")[2]]
        return 200, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(body).hexdigest()}, body

    return answer


def test_a_hub_model_is_fetched_in_one_format_and_then_works_offline(tiny_folder, tmp_path):
    with serve(hub(tiny_folder)) as (address, asked):
        where = {"HF_ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path)}
        online = python("-c", FIND, **where)
        offline = python("-c", FIND, HF_HUB_OFFLINE="1", **where)
    assert online.stdout.strip() == offline.stdout.strip() == COMMIT, online.stderr
    fetched = {path.rpartition("/")[2] for path in asked if "/resolve/" in path}
    assert fetched == {"config.json", "spiece.model", "model.safetensors"}


@pytest.mark.slow
def test_a_run_on_a_hub_model_opens_from_a_copy_of_it(tiny_folder, settings, tmp_path):
    flags = adapt_flags(settings | {"model.name": "acme/t5"}, tmp_path / "run")
    with serve(hub(tiny_folder)) as (address, _):
        done = python("launch.py", *flags, HF_ENDPOINT=address, HF_HUB_CACHE=str(tmp_path / "hub"))
    assert done.returncode == 0, done.stderr
    copy = shutil.copytree(tiny_folder, tmp_path / "copy")
    assert jaxuda.load(tmp_path / "run", model=copy).labels == ["negative", "positive"]
    with (copy / "model.safetensors").open("ab") as file:
        file.write(b" ")
    with pytest.raises(UsageError, match=f"was trained on acme/t5 at revision {COMMIT}"):
        jaxuda.load(tmp_path / "run", model=copy)


def test_an_unknown_model_exits_2(tiny_folder, settings, tmp_path):
    flags = adapt_flags(settings | {"model.name": "acme/t6"}, tmp_path / "run")
    with serve(hub(tiny_folder)) as (address, _):
        done = python("launch.py", *flags, HF_ENDPOINT=address, HF_HUB_CACHE=str(tmp_path))
    assert done.returncode == 2
    assert done.stderr.startswith("error: Unknown model 'acme/t6'")


def test_a_folders_revision_follows_its_content_and_not_its_place(tiny_folder, tmp_path):
    copy = shutil.copytree(tiny_folder, tmp_path / "copy")
    revision = find_pretrained(str(tiny_folder)).revision
    assert find_pretrained(str(copy)).revision == revision
    with (copy / "model.safetensors").open("ab") as file:
        file.write(b" ")
    assert find_pretrained(str(copy)).revision != revision


@pytest.mark.parametrize("file", ["config.json", "spiece.model", "model.safetensors"])
def test_a_missing_file_is_named(tiny_folder, tmp_path, file):
    copy = shutil.copytree(tiny_folder, tmp_path / "copy", ignore=shutil.ignore_patterns(file))
    with pytest.raises(UsageError, match=file):
        find_pretrained(str(copy))


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"model_type": "bart"}, "reads these types: t5"), ({"feed_forward_proj": "elu"}, "'elu'")],
)
def test_another_architecture_is_refused_before_its_weights_download(
    tiny_folder, tmp_path, changes, message
):
    config = shutil.copytree(tiny_folder, tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with serve(hub(config.parent)) as (address, asked):
        done = python("-c", FIND, HF_ENDPOINT=address, HF_HUB_CACHE=str(tmp_path / "cache"))
    assert message in done.stderr
    assert not [path for path in asked if path.endswith(".safetensors")]


def test_a_cache_that_another_tool_left_incomplete_is_completed(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    (folder / "tokenizer_config.json").write_text("{}")
    partly = "from huggingface_hub import hf_hub_download as get\n"
    partly += "for file in 'config.json', 'spiece.model', 'model.safetensors': get('acme/t5', file)"
    with serve(hub(folder)) as (address, _):
        done = python("-c", f"{partly}\n{FIND}", HF_ENDPOINT=address, HF_HUB_CACHE=str(tmp_path))
    assert [*tmp_path.glob("models--acme--t5/snapshots/*/tokenizer_config.json")], done.stderr


def test_such_a_cache_still_serves_if_the_hub_refuses(tiny_folder, tmp_path):
    snapshot = tmp_path / "models--acme--t5/snapshots" / COMMIT
    shutil.copytree(tiny_folder, snapshot)
    find = FIND.replace(").revision", f", '{COMMIT}').is_whole")
    with serve(lambda _: (403, {}, b"")) as (address, _):
        done = python("-c", find, HF_ENDPOINT=address, HF_HUB_CACHE=str(tmp_path))
    assert done.stdout.strip() == "False", done.stderr


def test_weights_that_need_pytorch_are_refused_before_they_download(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    (folder / "model.safetensors").unlink()
    with serve(hub(folder)) as (address, asked):
        where = {"HF_ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path / "cache")}
        done = python("-c", f"import sys; sys.modules['torch'] = None; {FIND}", **where)
    assert "pip install torch" in done.stderr
    assert not [path for path in asked if path.endswith(".bin")]


@pytest.mark.parametrize(
    ("status", "code", "said"),
    [(403, "GatedRepo", "is a gated model"), (429, "", "is limiting requests")],
)
def test_a_refusal_of_the_hub_is_named(tmp_path, status, code, said):
    impatient = "import time; time.sleep = lambda seconds: None\n"
    with serve(lambda _: (status, {"X-Error-Code": code}, b"")) as (address, _):
        done = python("-c", impatient + FIND, HF_ENDPOINT=address, HF_HUB_CACHE=str(tmp_path))
    assert said in done.stderr.splitlines()[-1]


def test_a_full_disk_is_named(monkeypatch):
    def download(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(UsageError, match=r"Cannot download acme/t5 to .*No space left"):
        find_pretrained("acme/t5")


@pytest.fixture
def linked_cache(tiny_folder, tmp_path, monkeypatch):
    """Each blob is a link into a store that names its files by another hash."""
    model = tmp_path / "hub/models--acme--t5"
    for folder in (model / "blobs", model / "snapshots" / COMMIT, tmp_path / "store"):
        folder.mkdir(parents=True)
    for path in tiny_folder.iterdir():
        stored = tmp_path / "store" / hashlib.sha3_256(path.read_bytes()).hexdigest()
        blob = model / "blobs" / hashlib.sha256(path.read_bytes()).hexdigest()
        blob.symlink_to(shutil.copy(path, stored))
        (model / "snapshots" / COMMIT / path.name).symlink_to(blob)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    return find_pretrained("acme/t5", COMMIT, download=False)


def test_a_cached_file_has_the_checksum_of_its_copy(linked_cache, tiny_folder):
    assert linked_cache.checksums == find_pretrained(str(tiny_folder)).checksums


def test_a_run_that_recorded_the_stores_hash_opens_from_a_copy(linked_cache, tmp_path):
    run = shutil.copytree(STORED / "format1/feuda", tmp_path / "run")
    snapshot, copy = linked_cache.folder, STORED / "format1/t5"
    for path in copy.iterdir():
        (snapshot / path.name).unlink()
        shutil.copy(path, snapshot)
    record = json.loads((run / "config.json").read_text())
    files = record["model"]["files"] | {"model.safetensors": "0" * 64}
    record["model"] = {"name": "acme/t5", "revision": COMMIT, "files": files}
    (run / "config.json").write_text(json.dumps(record))
    assert jaxuda.load(run, model=copy).labels == ["negative", "positive"]
    with pytest.raises(UsageError, match="was trained on acme/t5"):
        jaxuda.load(run, model=STORED / "format1/gpt2")
