"""Builds a job graph from the manifest, and renders it for each CI system."""
