"""Unchanged models of public PyTorch libraries, on which `from_torch` is tested and timed. `zoo.CASES` lists them."""
