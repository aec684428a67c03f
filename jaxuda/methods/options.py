"""A method's options as its plan and its losses read them."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax

from jaxuda.errors import unknown


@jax.tree_util.register_pytree_node_class
class Options(Mapping[str, Any]):
    """Read as `options.name` or `options["name"]`.

    Numbers are traced, so stages that differ only in them are stacked. The rest are constants.
    """

    def __init__(self, values: Mapping[str, Any], traced: tuple[str, ...] | None = None) -> None:
        self._values = dict(values)
        self._traced = _names(values, (int, float)) if traced is None else traced

    def with_constant_integers(self) -> "Options":
        """For a loss that needs their values, as for a shape."""
        return Options(self._values, _names(self._values, (float,)))

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._values:
            raise AttributeError(
                unknown("option", name, self._values or ["none, with no DEFAULTS"])
            )
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Options({self._values})"

    def tree_flatten(self) -> tuple[list[Any], Any]:
        constants = tuple(item for item in self._values.items() if item[0] not in self._traced)
        return [self._values[name] for name in self._traced], (self._traced, constants)

    @classmethod
    def tree_unflatten(cls, form: Any, leaves: Any) -> "Options":
        traced, constants = form
        return cls(dict(constants) | dict(zip(traced, leaves, strict=True)), traced)


def _names(values: Mapping[str, Any], kinds: tuple[type, ...]) -> tuple[str, ...]:
    return tuple(
        name
        for name, value in values.items()
        if (leaves := jax.tree.leaves(value)) and all(type(leaf) in kinds for leaf in leaves)
    )
