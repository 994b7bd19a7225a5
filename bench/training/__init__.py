"""Checks that train or run real networks. docs/training.md has their commands and figures."""
