"""Runs the manifest's test suites against built packages."""
