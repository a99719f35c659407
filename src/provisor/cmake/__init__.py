"""Runs CMake: configures, builds, tests and installs into a stage."""
