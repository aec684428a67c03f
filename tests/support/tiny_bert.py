"""A tiny random BERT in Hugging Face's layout, and a task that it can learn."""

import json
import string

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict

from jaxuda.data.batches.examples import Examples, Ragged
from jaxuda.models.classifiers import weight_shapes
from jaxuda.models.families.bert import BertConfig, hugging_face_name
from jaxuda.models.pretrained.hub import find_pretrained

WORDS = ["good", "bad", "fair", "loud", "quiet", "kitchen", "concert", "garden", "the", "was"]
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *string.ascii_lowercase, "[", "]"]
PIECES += [f"##{letter}" for letter in string.ascii_lowercase]
SHAPE = {
    "vocab_size": len(PIECES),
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "max_position_embeddings": 256,
}


def write_tokenizer(folder):
    (folder / "vocab.txt").write_text("\n".join(PIECES) + "\n")


def write_model(folder, language_head=False, **changes):
    raw = {"model_type": "bert"} | SHAPE | changes
    (folder / "config.json").write_text(json.dumps(raw))
    rng, tensors = np.random.default_rng(0), {}
    config = BertConfig.from_hugging_face(raw).with_language_head(language_head)
    for path, leaf in flatten_dict(weight_shapes(config)).items():
        shape = leaf.shape[::-1] if path[-1] == "kernel" else leaf.shape
        mean, spread = {"scale": (1, 0.05), "bias": (0, 0.05)}.get(path[-1], (0, 0.2))
        spread = 0.02 if path[0] in ("positions", "token_types") else spread
        tensors[hugging_face_name(path)] = rng.normal(mean, spread, shape).astype(np.float32)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    write_tokenizer(folder)
    return folder


def japanese(folder, **settings):
    """Its tokenizer runs only in Python, and keeps words such as 寿司 whole."""
    write_model(folder)
    pieces = [*PIECES[:-3], "寿司", "が", "好き"]
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n", encoding="utf-8")
    usual = {"tokenizer_class": "BertJapaneseTokenizer", "word_tokenizer_type": "basic"}
    (folder / "tokenizer_config.json").write_text(json.dumps(usual | settings))
    return find_pretrained(str(folder))


def random_examples(count, classes=3):
    rng = np.random.default_rng(0)
    inputs = Ragged.of([rng.integers(1, len(PIECES), rng.integers(2, 20)) for _ in range(count)])
    labels = rng.integers(0, classes, count).astype(np.int32)
    return Examples(inputs, Ragged.of([[]] * count), values={"label": labels})


def domain(place, cues, rows=60):
    """(text, label) pairs, in which a cue word gives the label. Texts are equally long."""
    rng = np.random.default_rng(len(place))
    return [
        (" ".join([place, place, cue, *rng.choice(list("abcdefgh"), 3)]), cues[cue])
        for cue in rng.choice(list(cues), rows)
    ]
