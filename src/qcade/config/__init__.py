"""Typed settings, the presets that fill them in, and the files that hold them."""
