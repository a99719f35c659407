from pathlib import Path

project = "tinyrt"
author = "The tinyrt authors"
copyright = author
version = release = (Path(__file__).parents[1] / "VERSION_NUMBER").read_text(encoding="utf-8").strip()
