"""The loaders, sites and plots behind benchmarks/evaluation.py."""
