"""Reads and surveys a config's data as training would, with the tokenizer and no weights."""

from collections.abc import Mapping
from typing import Any

from jaxuda.config.freeze import freeze
from jaxuda.config.options import check_options
from jaxuda.data.survey import survey
from jaxuda.errors import UsageError
from jaxuda.models.pretrained.hub import is_folder
from jaxuda.runs.inputs import Inputs

_COUNTED_TEXTS = 4000  # Of a domain. Tokenising more would take most of the time.


def check(settings: Mapping[str, Any]) -> tuple[dict[str, Any], UsageError | None]:
    """The survey, and the error with which `adapt` would refuse the model."""
    config, inputs = freeze(settings), Inputs()
    problem = inputs.problem(config)

    # Late, so that a wrong file is refused without waiting for JAX.
    from jaxuda.methods import check_method, check_model
    from jaxuda.models.assembly import build_classifier
    from jaxuda.models.backbone import abstract_backbone
    from jaxuda.runs.resolve import adapt_layers, resolve_experiment, user_layers

    check_method(config.method)
    check_options(config)
    try:
        given = user_layers({}, settings)
        config = resolve_experiment(given, adapt_layers(given), None, inputs, weights=False).config
        name, revision = config.model.name, config.model.revision
        files = inputs.backbones.find(name, revision, weights=is_folder(name))
        backbone = abstract_backbone(files, config.model)
        model, codec = build_classifier(backbone, config, problem.labels, len(problem.columns) > 1)
        check_model(config, model)
    except UsageError as error:  # The rest of the survey still holds.
        found = survey(problem, None)
        found["warnings"].append(f"Tokens are not counted, and adapt would stop here: {error}")
        return found, error
    found = survey(problem, codec, _COUNTED_TEXTS)
    found["warnings"] += backbone.warnings
    return found, None
