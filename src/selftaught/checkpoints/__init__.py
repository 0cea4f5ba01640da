"""Models on disk: our own folders, and published checkpoints through two-way tables of names."""
