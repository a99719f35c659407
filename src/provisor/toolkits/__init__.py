"""The GPU toolkits, one folder each, and the interface that they implement."""
