"""Compares two packages or two releases."""
