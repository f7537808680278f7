"""Running batches of pairs on a device: the scheduler, packing, and the native and vLLM backends."""
