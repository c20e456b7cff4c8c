"""Which config a product gets: a tuned entry, or a heuristic's."""
