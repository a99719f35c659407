"""Describes the supported platforms: their names, loaders and system libraries."""
