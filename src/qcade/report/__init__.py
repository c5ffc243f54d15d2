"""Runs compared in plots and tables."""
