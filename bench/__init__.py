"""EMLIO's benchmarks. Run them with `python -m bench`; see docs/reference/benchmarks.md."""
