"""Imports PyTorch modules. `shardwright.from_torch` and `shardwright.to_torch` are the way in."""
