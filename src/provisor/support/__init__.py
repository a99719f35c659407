"""Errors, subprocesses, files, templates and progress events, which every other layer uses."""
