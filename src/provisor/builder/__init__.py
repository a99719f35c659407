"""Runs a build: provisions toolchains, runs CMake, packs and validates."""
