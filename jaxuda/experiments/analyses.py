"""FEUDA's analysis of masking at inference. It changes neither the model nor its predictions."""

import dataclasses
from typing import Any

import numpy as np

from jaxuda.classifier import Classifier
from jaxuda.config.schema import Config
from jaxuda.data.problem import Problem
from jaxuda.data.word_choice import Ranking, blank_words
from jaxuda.experiments.scoring import score


def masked_scores(
    classifier: Classifier,
    problem: Problem,
    rankings: dict[str, Ranking],
    positive: str | None,
    config: Config,
) -> dict[str, dict[str, Any]]:
    """Table 10: the scores of both sides, with each kind of word blanked out of their texts."""
    rate, blank = config.masking.rate, config.masking.blank or "_"
    found: dict[str, dict[str, Any]] = {strategy: {} for strategy in rankings}
    for strategy, ranks in rankings.items():
        for side, domain in (("source", problem.source_test), ("target", problem.target_test)):
            if len(domain.labelled()):
                rng = np.random.default_rng(config.seed)
                texts = blank_words(domain.texts, ranks, rate, blank, rng)
                masked = dataclasses.replace(domain, texts=texts)
                scored = score(classifier, masked, positive, config.train.progress)
                found[strategy][side] = scored.scores
    return found
