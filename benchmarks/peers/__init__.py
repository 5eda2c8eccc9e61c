"""Training steps in JAX and in TorchRec, built from a Shardwright model file, to time Shardwright against."""
