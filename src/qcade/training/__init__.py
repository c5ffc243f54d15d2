"""Putting a run together, its loop, and how it stops."""
