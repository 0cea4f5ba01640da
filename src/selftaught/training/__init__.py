"""The one training loop, with its budget and its optimiser."""
