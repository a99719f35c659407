"""Builds a cell's wheels through cibuildwheel."""
