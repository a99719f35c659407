"""The interface that each CI system implements."""


class CiSystem:
    """A service that runs pipelines."""
