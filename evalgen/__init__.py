"""Whole-list re-ranking: an evaluator of lists, a generator of lists, and a gate between them."""
