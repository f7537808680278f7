"""Pairs a second, latency, FLOPs and memory, beside transformers, vLLM and text rerankers."""
