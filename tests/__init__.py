"""EMLIO's tests, in a folder for each area. What they share is in `tests.support`."""
