"""The stage engine: one train step, one loop, and the devices and checkpoints around them."""
