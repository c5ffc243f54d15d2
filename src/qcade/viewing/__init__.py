"""Ways to see a run."""
