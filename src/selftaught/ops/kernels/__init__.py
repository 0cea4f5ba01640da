"""Tuned CPU kernels. Each module equals the plain definition of the same name one folder up."""
