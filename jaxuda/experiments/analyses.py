"""FEUDA's analyses of a trained classifier. None changes the model or its predictions."""

import dataclasses
from typing import Any

import numpy as np

from jaxuda.classifier import Classifier, classify
from jaxuda.config.schema import Config
from jaxuda.data.domains import UNLABELLED, Domain, pool
from jaxuda.data.problem import Problem
from jaxuda.data.word_choice import Ranking, blank_words
from jaxuda.experiments.scoring import score
from jaxuda.reports.embedding_map import Points, draw_map
from jaxuda.reports.plots import as_png

_MAPPED_ROWS = 1000  # Of each side.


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


def embedding_map(classifier: Classifier, problem: Problem, config: Config) -> bytes:
    """Figures 4 and 5, as a PNG, on a sample of the rows that are scored."""

    def points(domain: Domain) -> Points:
        sample = domain.take(np.random.default_rng(0).permutation(len(domain))[:_MAPPED_ROWS])
        vectors, scores = classify(classifier, sample.texts, config.train.progress, vectors=True)
        if UNLABELLED not in sample.labels:
            return Points(domain.name, vectors, sample.labels, predicted=False)
        guesses = [classifier.labels[index] for index in scores.argmax(axis=1)]
        return Points(domain.name, vectors, guesses, predicted=True)

    source = problem.source_test if len(problem.source_test) else pool(problem.sources)
    title = f"UMAP of the documents' vectors after {config.method}"
    return as_png(draw_map(points(source), points(problem.target_test), title))
