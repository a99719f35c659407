"""`provisor init`: writes a manifest from a project's existing build configuration."""
