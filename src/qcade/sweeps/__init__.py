"""Many settings over several seeds, in parallel, and which of them is best."""
