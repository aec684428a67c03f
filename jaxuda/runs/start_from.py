"""Takes up a finished run's work in a new folder. The old folder is only read."""

import logging
from collections.abc import Iterable
from pathlib import Path

from jaxuda.config.schema import Config
from jaxuda.errors import UsageError
from jaxuda.system import run_files
from jaxuda.system.run_files import Record
from jaxuda.system.storage import as_folder, is_remote

logger = logging.getLogger(__name__)

# The earlier run's target labels come from its folder, as their files may have changed or gone.
OWN_KEYS = "start_from", "data.target_labels", "target_labels.random"


def check_finished(earlier: Path) -> None:
    run_files.read_finished(earlier)


def check_apart(earlier: Path, workdir: Path) -> None:
    old, new = (x if is_remote(x) else x.resolve() for x in (earlier, workdir))
    if f"{new}/".startswith(f"{old}/"):
        raise UsageError(f"start_from leaves {earlier} as it is. Give a workdir outside it.")


def check_shares_work(earlier: Path, records: Iterable[Record]) -> None:
    """Other keys may differ, and then only the stages that they decide train again."""
    before, records = run_files.read_record(earlier), [*records]
    if not any(one.model_revision == before.model_revision for one in records):
        raise UsageError(
            f"{earlier} trained {before.model_name}, so it has no work for another model to take "
            "up. Leave out the model, or start_from."
        )
    if not any(
        one.checksums.get("source_rows") == before.checksums["source_rows"] for one in records
    ):
        raise UsageError(
            f"{earlier} trained on other source rows, so it has no work to take up. "
            "Give the same source, or leave out start_from."
        )
    if not run_files.stages_of(earlier).exists():
        logger.warning("%s no longer has its stages, so they train again.", earlier)


def earlier_stages(config: Config) -> Path | None:
    return run_files.stages_of(as_folder(config.start_from)) if config.start_from else None
