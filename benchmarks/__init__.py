"""Benchmarks of Shardwright, run through its command."""
