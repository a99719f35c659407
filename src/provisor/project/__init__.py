"""Reads a project from disk and from git: its manifest, version, source files and changed paths."""
