"""RidgeRank: subsampled int8 prefixes, an early exit, and the readout that calibration fits."""
