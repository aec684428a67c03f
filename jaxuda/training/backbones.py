"""The backbones of one command, each found once. One at a time is in memory."""

import dataclasses
from typing import TYPE_CHECKING, Any

from jaxuda.models.pretrained.hub import Pretrained, find_pretrained
from jaxuda.system.allocator import release_freed_memory

if TYPE_CHECKING:
    from jax.sharding import Mesh

    from jaxuda.models.backbone import Backbone


class Backbones:
    def __init__(self) -> None:
        self._files: dict[tuple[str, str], Pretrained] = {}
        self._weights: dict[tuple[Any, ...], Any] = {}

    def find(self, name: str, revision: str = "", weights: bool = True) -> Pretrained:
        found = before = self._files.get((name, revision))
        if found is None or (weights and not found.weight_files):
            found = find_pretrained(name, revision, weights)
            if before and before.revision == found.revision:
                found.tokenizers.update(before.tokenizers)
            self._files[name, revision] = self._files[found.name, found.revision] = found
        return found

    def load(self, abstract: "Backbone", files: Pretrained, mesh: "Mesh") -> "Backbone":
        """Puts its weights on the mesh. Those of any other backbone are let go first."""
        import jax

        from jaxuda.training.sharding import load_onto

        leaves, tree = jax.tree.flatten(abstract.frozen)
        key = files.name, files.revision, mesh, tree, *leaves
        if key not in self._weights:
            self._weights.clear()
            release_freed_memory()
            self._weights[key] = load_onto(mesh, abstract, files).frozen
        return dataclasses.replace(abstract, frozen=self._weights[key])
