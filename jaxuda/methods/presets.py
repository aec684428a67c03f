"""The keys with which `adapt` runs the methods that the schema's defaults do not suit."""

from collections.abc import Collection

# CEPC's settings, at a size for a CPU.
ENCODER = {
    "model.name": "sentence-transformers/all-MiniLM-L6-v2",
    "model.peft": "none",
    "model.head": "tanh",
    "data.max_length": 160,
    "train.steps": 100,
    "train.batch_size": 32,
    "train.warmup": 0.0,
    "train.balance_classes": True,
}
# Only for that model, fully tuned. A larger one would not bear this learning rate.
ENCODERS_OWN_SCHEDULE = {"train.learning_rate": 3e-4, "train.warmup": 0.1}
HEAD = {"model.classifier": "head"}
# The sentence encoders have no head for masked language modelling.
MASKED_ENCODER = ENCODER | {
    "model.name": "distilbert/distilbert-base-uncased",
    "model.head": "linear",
    "train.warmup": 0.1,
}
# Live teachers and medium heads both feed the model its own outputs, and can lead it to one class.
STEADY_CEPC = {"cepc.teachers": "stored", "cepc.use_medium": False}


def replaced_by(given: Collection[str]) -> set[str]:
    """The presets that do not hold beside the `given` keys. A named recipe is taken whole."""
    return set(STEADY_CEPC) if "cepc.recipe" in given else set()
