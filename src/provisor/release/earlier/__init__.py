"""Finds and fetches the packages of releases that are already published."""
