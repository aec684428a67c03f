"""A trained classifier in the formats of transformers and peft. It imports neither."""
