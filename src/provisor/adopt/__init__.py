"""`provisor init`: from what a project already says to a manifest."""
