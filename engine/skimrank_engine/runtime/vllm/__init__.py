"""The decoder on vLLM. `backend` runs in the user's process, `host` in one of its own, and `feeder` in the workers."""
