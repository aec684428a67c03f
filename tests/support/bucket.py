"""The command, with a folder that stands in for Google Cloud Storage. It opens no connection.

python -m tests.support.bucket FOLDER MODULE ARGUMENTS...
"""

import os
import runpy
import sys
from pathlib import Path

import fsspec
from etils.epath import gpath
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from orbax.checkpoint._src.path import gcs_utils

from jaxuda.system import lock

ROOT = Path(sys.argv[1])


class Bucket(DirFileSystem):
    """As in a real one, an object needs no parent, and can be neither renamed nor appended to."""

    def __init__(self, **_):
        super().__init__(str(ROOT), LocalFileSystem(auto_mkdir=True))

    def _join(self, path):
        return super()._join(path.removeprefix("gs://") if isinstance(path, str) else path)

    def open(self, path, mode="rb", **options):
        assert "a" not in mode
        return super().open(path, mode, **options)

    def makedirs(self, path, **options):
        """Under a role for objects only, gcsfs tries to create a bucket in which it finds none."""
        if not any(one.is_file() for one in ROOT.rglob("*")):
            raise OSError("Forbidden: the account lacks storage.buckets.create.")
        return super().makedirs(path, **options)

    mkdir = makedirs

    def mv(self, *_, **__):
        raise AssertionError("A bucket cannot rename.")


def refuse_connections(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print(f"A connection was tried: {arguments}", file=sys.stderr, flush=True)
        os._exit(99)


sys.addaudithook(refuse_connections)
for protocol in ("gs", "gcs"):
    fsspec.register_implementation(protocol, Bucket, clobber=True)
# These would ask Google about the bucket, or have TensorStore speak to it.
gpath._is_zonal_gcs_bucket = gcs_utils.is_zonal_bucket = lambda bucket: False
gcs_utils.is_hierarchical_namespace_enabled = lambda path: False
gcs_utils.get_kvstore_for_gcs = lambda path: {
    "driver": "file",
    "path": f"{ROOT}/{str(path).removeprefix('gs://')}",
}
lock._BEAT = 0.2
del sys.argv[:2]
runpy.run_module(sys.argv[0], run_name="__main__")
