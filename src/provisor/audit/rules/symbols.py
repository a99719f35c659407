"""Rules about the symbols that binaries import."""
