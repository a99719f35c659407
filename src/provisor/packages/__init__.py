"""The package kinds, one folder each, their interface, and the packing steps that they share."""
