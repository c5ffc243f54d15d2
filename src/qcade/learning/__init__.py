"""Returns, next values, losses, and the learner that puts them together."""
