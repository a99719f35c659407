"""One module per command, with `add_arguments(parser)` and a `run(args)` that returns the exit code.

A command that needs more than `parser.read` also defines `parse_arguments(parser, arguments)`.
"""
