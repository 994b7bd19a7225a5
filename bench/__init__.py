"""EMLIO's benchmarks. Run them with `python -m bench`; docs/benchmarks.md gives the method."""
