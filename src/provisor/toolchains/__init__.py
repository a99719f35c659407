"""Finds compilers, SDKs and Pythons, fetches those that are missing, and locks them."""
