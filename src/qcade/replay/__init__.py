"""Experience as rows in one ring, and the choice of windows from it."""
