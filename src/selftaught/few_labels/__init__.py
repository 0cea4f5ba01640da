"""Learning from few labels, on frozen features: probes, self-training, and which rows to label or to doubt."""
