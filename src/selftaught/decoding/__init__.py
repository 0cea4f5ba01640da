"""Sampling and beam search, over one decoder with one cache."""
