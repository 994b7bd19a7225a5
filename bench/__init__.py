"""EMLIO's benchmarks. Run them with `python -m bench`; docs/reference/benchmarks.md gives the method."""
