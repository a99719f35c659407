"""Python wheels."""
