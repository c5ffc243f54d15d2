"""Choosing each move by playouts in a copy of the environment."""
