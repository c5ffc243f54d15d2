"""Naming environments, and stepping many of them into rows. Nothing here imports torch."""
