"""Documents to pixels, pixels to stored tensors, stored tensors to scores."""
