"""Flax Linen networks, and Hugging Face's weights for them."""
