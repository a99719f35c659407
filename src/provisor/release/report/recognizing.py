"""Tells Provisor's reports, of this release or an earlier one, from other files by how they start."""

import re

HEAD_BYTES = 4096
_KINDS = rb"(?i:Release|Nightly|Validation|Inspection|Comparison)"
_PAGE = rb"<!DOCTYPE html>\s.*Content-Security-Policy.*<title>[^<]*: %s report</title>" % _KINDS


def is_report(head: bytes) -> bool:
    """Return whether these are the first bytes of a page or of a summary."""
    return bool(re.match(rb"\s*(%s|## %s: )" % (_PAGE, _KINDS), head, re.DOTALL))
