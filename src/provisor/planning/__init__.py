"""Compute a plan from a manifest, a selection and a context. Nothing here touches the host."""
