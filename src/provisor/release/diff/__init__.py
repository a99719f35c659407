"""What changed between two packages, or two releases."""
