"""A pretrained model's files: finding them, and reading what they hold."""
