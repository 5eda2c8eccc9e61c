"""Tables in host memory, keyed tables, deltas, and saves in the background."""
