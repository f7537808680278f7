"""Fitting the readout of `fast` mode."""
