"""The forward pass. Everything before and after it is shared by the backends."""
