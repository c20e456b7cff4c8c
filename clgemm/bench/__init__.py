"""Timing and verifying products, and the peers to compare them with."""
