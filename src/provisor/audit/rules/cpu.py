"""Rules about the instructions that binaries use."""
