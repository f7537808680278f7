"""Numba kernels for the operations that PyTorch spreads over many slow passes on a CPU. Products stay with oneDNN."""
