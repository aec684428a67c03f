"""The default method: larger models label the target, and a small one learns from them."""
