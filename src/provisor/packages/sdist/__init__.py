"""Python source distributions."""
