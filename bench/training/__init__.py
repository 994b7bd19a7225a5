"""Checks that train or run real networks. docs/internals/training-checks.md has their commands and figures."""
