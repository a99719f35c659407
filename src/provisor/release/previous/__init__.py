"""Finds and downloads the packages of published releases."""
