"""Whether a problem's texts are English, as far as a model for English is concerned."""

import re
from collections.abc import Sequence

import numpy as np

from jaxuda.data.domains import Text, joined, pool
from jaxuda.data.problem import Problem
from jaxuda.data.text.tokenizer import Tokenizer
from jaxuda.runs.defaults import recipes
from jaxuda.training.backbones import Backbones

_SAMPLED_TEXTS = 1000


def known_words(problem: Problem, backbones: Backbones) -> float:
    """The share of words that an English vocabulary has, on the side where it is lower."""
    tokenizer = backbones.find(recipes.CPU.backbones[recipes.ENCODER], weights=False).tokenizer()
    sides = pool(problem.sources).texts, problem.target_texts
    return min(_share_of_one_token(tokenizer, texts) for texts in sides)


def _share_of_one_token(tokenizer: Tokenizer, texts: Sequence[Text]) -> float:
    """Of the longer words. Short ones are in any language."""
    rows = np.random.default_rng(0).permutation(len(texts))[:_SAMPLED_TEXTS]
    # Not handles, hashtags or addresses.
    words = (word for row in rows for word in joined(texts[row]).split())
    plain = " ".join(word for word in words if not re.search("[@#/_]", word))
    spelt = tokenizer.sequences(re.findall(r"[^\W\d]{4,}", plain))
    known = [len(ids) == 1 and ids[0] != tokenizer.unknown for ids in spelt]
    return float(np.mean(known)) if known else 1.0
