from unittest.mock import Mock

import jax
import pytest

from jaxuda.system import compile_cache


@pytest.mark.parametrize("writable", [True, False])
def test_only_a_folder_that_can_be_written_is_used(writable, tmp_path, monkeypatch):
    used = []
    if not writable:  # Permissions would not stop root.
        (tmp_path / "cache").touch()
    monkeypatch.setenv("JAXUDA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(type(jax.config), "values", {"jax_compilation_cache_dir": None})
    monkeypatch.setattr(compile_cache.compilation_cache, "set_cache_dir", used.append)
    compile_cache.enable_compile_cache()
    assert used == [str(tmp_path / "cache/xla")] * writable


@pytest.mark.parametrize(("platform", "cached"), [("gpu", False), ("tpu", True)])
def test_hosts_that_share_autotuning_use_no_cache(monkeypatch, platform, cached):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    monkeypatch.setattr(type(jax.config), "values", {"jax_compilation_cache_dir": None})
    monkeypatch.setattr(compile_cache.compilation_cache, "set_cache_dir", used := Mock())
    monkeypatch.setattr(compile_cache.hosts, "several", lambda: True)
    compile_cache.enable_compile_cache()
    assert used.called == cached
