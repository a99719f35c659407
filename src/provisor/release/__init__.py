"""Compares releases, checks and reports on one, and publishes it."""
