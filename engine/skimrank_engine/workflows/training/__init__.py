"""Training a LoRA adapter on the decoder, from stored visual tokens. Needs the `train` extra."""
