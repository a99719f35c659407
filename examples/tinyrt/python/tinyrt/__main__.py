"""Says how this package was built, and which of its providers work on this machine."""

import sys

from . import InferenceSession, Layer, _build_info, providers


def main() -> None:
    lines = [f"{_build_info.distribution} {_build_info.__version__}"]
    for name in providers:
        try:
            InferenceSession([Layer([[1]], [0])], [name])
        except RuntimeError as error:
            lines.append(str(error).partition("\n")[2])
        else:
            lines.append(f"  {name}: works")
    sys.stdout.write("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
