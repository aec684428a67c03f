import shutil

import pytest

from tests.support.store import STORED


@pytest.fixture
def stored(release, tmp_path, monkeypatch):
    """A copy of a release's folders, as the working directory."""
    copy = shutil.copytree(STORED / release, tmp_path / "copy")
    monkeypatch.chdir(copy)
    return copy
