"""The training jobs behind benchmarks/training.py."""
