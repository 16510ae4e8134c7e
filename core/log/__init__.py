"""Streams of hash-chained records, and the journal that folds and appends to them."""
