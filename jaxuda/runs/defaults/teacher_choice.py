"""The frozen teachers of `auto`, where `auto.teachers` names none."""

import logging

from jaxuda.config.schema import Config
from jaxuda.data.problem import Problem
from jaxuda.errors import UsageError
from jaxuda.models.pretrained.hub import bytes_to_download, is_folder
from jaxuda.runs.defaults import recipes
from jaxuda.runs.defaults.language import known_words
from jaxuda.training.backbones import Backbones

logger = logging.getLogger(__name__)


def choose_teachers(
    config: Config, problem: Problem, backbones: Backbones, download: bool
) -> tuple[list[str], list[str]]:
    """Their names, and the reasons. One that does not download is left out."""
    if is_folder(config.model.name):
        return [], ["auto downloads no teacher beside a local model. auto.teachers can name some."]
    try:
        is_english = known_words(problem, backbones) >= recipes.ENGLISH_WORDS
    except UsageError:  # With no network, the teachers may still be in the cache.
        is_english = True
    wanted = recipes.TEACHERS[recipes.ENCODER if is_english else recipes.MULTILINGUAL]
    if not download:
        return [*wanted], []

    _log_downloads(
        {config.model.name: config.model.revision} | dict.fromkeys(wanted, ""), backbones
    )
    found, reasons = [], []
    for name in wanted:
        try:
            backbones.find(name)
        except UsageError as error:
            reasons.append(f"auto left out the teacher {name}, which did not download.")
            logger.warning("%s %s", reasons[-1], error)
        else:
            found.append(name)
    return found, reasons


def _log_downloads(revisions: dict[str, str], backbones: Backbones) -> None:
    listed = []
    for name, revision in revisions.items():
        try:
            size = bytes_to_download(backbones.find(name, revision, weights=False))
        except UsageError:  # Its download will name the cause.
            continue
        if size:
            listed.append(f"{name} ({size / 1e9:.2f} GB)")
    if listed:
        logger.info("auto will download %s. auto.teachers changes its teachers.", ", ".join(listed))
