"""The backbones of one command, each found once and loaded once. Finding one needs no JAX."""

import dataclasses
from typing import TYPE_CHECKING, Any

from jaxuda.models.pretrained.hub import Pretrained, find_pretrained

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
            self._files[name, revision] = self._files[name, found.revision] = found
        return found

    def load(
        self, abstract: "Backbone", files: Pretrained, mesh: "Mesh", keep_others: bool = False
    ) -> "Backbone":
        """Puts its weights on the mesh. Those of any other backbone are let go first."""
        import jax

        from jaxuda.training.sharding import load_onto

        leaves, tree = jax.tree.flatten(abstract.frozen)
        key = files.name, files.revision, mesh, tree, *leaves
        self._weights = {k: x for k, x in self._weights.items() if keep_others or k == key}
        if key not in self._weights:
            self._weights[key] = load_onto(mesh, abstract, files).frozen
        return dataclasses.replace(abstract, frozen=self._weights[key])
