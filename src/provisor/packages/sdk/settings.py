"""The manifest's `sdk` section."""

from typing import Annotated, Literal

from provisor.manifest.layout import check_file_stem, check_plan_template
from provisor.manifest.model import Contents
from provisor.manifest.section import key
from provisor.manifest.values import Scalar


def _parse_name(text: str) -> str:
    if text.count("{version}") != 1:
        raise ValueError(f'"{text}" must have {{version}} once. Write it as "{{name}}-{{platform}}-{{version}}".')
    if text.endswith((".tar.gz", ".tgz", ".zip")):
        raise ValueError(f'"{text}" has a suffix. Remove that, and set sdk.format.')
    return check_plan_template(check_file_stem(text))


class SdkArchive(Contents):
    name: Annotated[str, Scalar(_parse_name)] | None = key(
        None, "The archive's name and top folder, with placeholders. By default, `<wheel-name>-{version}-{platform}`."
    )
    format: Literal["tar.gz", "tgz", "zip"] | None = key(None, "By default, `zip` on Windows and `tar.gz` elsewhere.")
