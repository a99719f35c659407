"""What cibuildwheel calls each platform."""

# Its architecture, and the end of its build identifiers.
PLATFORMS = {
    "linux-x86_64": ("x86_64", "manylinux_x86_64"),
    "linux-aarch64": ("aarch64", "manylinux_aarch64"),
    "windows-x86_64": ("AMD64", "win_amd64"),
    "windows-arm64": ("ARM64", "win_arm64"),
    "macos-x86_64": ("x86_64", "macosx_x86_64"),
    "macos-arm64": ("arm64", "macosx_arm64"),
}


def architecture(platform: str) -> str:
    return PLATFORMS[platform][0]


def identifier(python: str, platform: str) -> str:
    return f"cp{python.replace('.', '')}-{PLATFORMS[platform][1]}"
