"""Rules about files that a loader refuses, whatever else is installed."""
