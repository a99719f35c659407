"""Uploads a checked release, and maintains the static index and the documentation pages."""
