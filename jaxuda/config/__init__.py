"""Config keys, their defaults and checks, and config files."""
