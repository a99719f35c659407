"""Bundles the shared libraries that binaries need, for ELF, Mach-O and PE."""
