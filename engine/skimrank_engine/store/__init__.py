"""Sources in a SQLite catalogue; what is derived from them in safetensors files and memory tiers."""
