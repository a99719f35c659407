"""What a scan of a binary's machine code found."""

from dataclasses import dataclass


@dataclass(frozen=True)
class InstructionUse:
    sets: tuple[str, ...] = ()
    """The instruction sets above the platform's baseline that it uses."""
