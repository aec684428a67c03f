"""The runs that a config asks for."""

import dataclasses
import itertools

from jaxuda.config.schema import Config, SweepConfig


def cells(config: Config) -> dict[str, Config]:
    """Each run's config, by the name of its folder within the work folder."""
    if not config.is_sweep:
        return {".": config}
    grid = itertools.product(
        config.sweep.methods or [config.method], config.sweep.seeds or [config.seed]
    )
    return {
        f"{method}-seed{seed}": dataclasses.replace(
            config, method=method, seed=seed, sweep=SweepConfig()
        )
        for method, seed in grid
    }
