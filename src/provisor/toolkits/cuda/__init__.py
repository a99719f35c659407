"""NVIDIA's CUDA toolkit."""
