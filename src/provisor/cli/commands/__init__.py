"""One module for each command: `add_arguments(parser)`, and a `run(parser, arguments)` that returns the exit code."""
