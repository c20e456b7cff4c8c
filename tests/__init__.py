"""The test suite. It mirrors the package; what tests share is in support.py."""
