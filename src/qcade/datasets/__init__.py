"""Stored episodes, as Minari datasets: written by collect and play, and read to learn from."""
