"""A run's folder: settings, weights, logs and checkpoints. docs/run-folder.md has the format."""
