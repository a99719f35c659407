"""Checks a release, compares it with the previous one, and reports on it."""
