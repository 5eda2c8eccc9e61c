"""A training step in TorchRec, with FBGEMM's fused kernels and a process for each device."""
