"""The validator's rules for wheels."""
