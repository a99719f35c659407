"""Runs `--resolve` and `--install` for a wheel."""
