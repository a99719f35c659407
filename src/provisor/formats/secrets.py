"""Recognises files that hold credentials or private keys, by their names and their content."""

import re
from dataclasses import dataclass

MAX_SECRET_BYTES = 64 * 1024
"""A larger file is judged by its name alone. A key with its chain of certificates is a tenth of this."""

# Each name pattern is searched for in a lower-case path that has a slash put in front.
_CREDENTIALS = (
    r"/(\.env([._-][^/]*)?|\.pypirc|[._]netrc|\.git-credentials|\.pgpass|\.s3cfg|\.vault-token|\.dockercfg"
    r"|\.(aws|gem|cargo)/credentials(\.toml)?|\.docker/config\.json|\.kube/config)\Z"
)
_KEYS = r"/(id_(rsa|dsa|ecdsa|ed25519)(_sk)?|secring\.gpg|private-keys-v1\.d/[^/]+)\Z"
_SETTINGS = (".env", ".envrc", ".npmrc", "credentials")
_TEMPLATE = r"[._-](example|sample|template|tmpl|tpl|dist|defaults?|schema|in|j2|jinja2?)(\.\w+)?\Z"
_FOR_TESTS = (
    r"/(([a-z_]+[-_]|unit|self)?tests?([-_]?(data|certs?|keys?|files|suite|vectors|utils?|resources|assets))?"
    r"|_*(tests?|testing|fixtures?|examples?|samples?)_*)/"
    r"|(?<![a-z])(test(s|ing|key|cert|ca)?|dummy|fake|mock|snakeoil)(?![a-z])[^/]*\Z"
)
# Leaving out a module or a page would break the package, so a key in one is only reported.
_CODE_SUFFIXES = frozenset(
    "py pyi pyx pxd c cc cpp cxx cu cuh h hh hpp hxx inc inl cs java js ts go rs rb sh cmake md rst html".split()  # noqa: SIM905
)

# The header alone is in every program that parses keys, so it must be followed by a line of the key itself.
_PEM = rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
_PEM_FILE = rb"(?m)^(?:\xef\xbb\xbf)?" + _PEM + rb"\r?\n(?:[\w-]+: .*\n)*\s*[A-Za-z0-9+/]{60}"
_PEM_IN_TEXT = _PEM + rb"(?:\\[rn]|[\s\"'+,\\])+[A-Za-z0-9+/]{60}"
_SERVICE_ACCOUNT = rb'(?s)\s*\{[^{]*"private_key"\s*:\s*"' + _PEM_IN_TEXT
# A SEQUENCE that starts as a key does in PKCS #1, PKCS #8 or SEC 1.
_DER_KEY = rb"(?s)\x30(?:\x82..|\x81.|[\x2e-\x7f])\x02\x01(?:\x00\x02[\x81\x82]|\x00\x30.\x06|\x01\x04[\x20\x30\x42])"
# PKCS #12 with the identifier of a keyBag or a pkcs8ShroudedKeyBag (RFC 7292). A store of certificates has neither.
_PKCS12_KEY = rb"(?s)\x30(?:\x82..|\x80)\x02\x01\x03\x30.*\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01[\x01\x02]"
_JKS_KEY_ALGORITHM = b"\x2b\x06\x01\x04\x01\x2a\x02\x11\x01\x01"
# A value that starts with $, < or { is filled in later.
_ASSIGNMENT = rb"(?im)^[^#\n=]{0,99}(?:token|secret|password|_auth|(?:api|access|secret)_?key) *= *[\"']?[^\s$<{\"']{6}"
_TOKENS = {
    b"pypi-AgE": rb"pypi-AgE[\w-]{70}",
    b"ghp_": rb"\bghp_(?!(.)\1{7})[A-Za-z0-9]{36}\b",
    b"github_pat_": rb"\bgithub_pat_(?!(.)\1{7})\w{82}\b",
}
_search_name = re.compile(f"{_CREDENTIALS}|{_KEYS}").search


@dataclass(frozen=True)
class Secret:
    what: str
    """Such as "a private key"."""
    is_whole_file: bool = True
    """False if it is one part of a file that has another purpose."""


def is_code(name: str) -> bool:
    """Return whether a file is source code or documentation, which is never a secret as a whole."""
    return name.rpartition(".")[2] in _CODE_SUFFIXES


def find_secret(name: str, content: bytes) -> Secret | None:
    """Return the secret in a file, given its path in a package. Keys that are made for tests are not secrets."""
    path = f"/{name.lower()}"
    if is_code(name):
        found = _find_embedded_key(content)
    elif _search_name(path) and not re.search(_TEMPLATE, path):
        # Real credentials are often kept beside the tests that use them.
        if re.search(_CREDENTIALS, path):
            return Secret("a file of credentials")
        found = Secret("a private key")
    elif path.endswith(_SETTINGS) and re.search(_ASSIGNMENT, content):
        found = None if re.search(r"/(example|sample|template)[^/]*\Z", path) else Secret("a file of credentials")
    elif _is_key_file(content):
        found = Secret("a private key")
    else:
        found = _find_embedded_key(content) or _find_token(content)
    return None if found is None or re.search(_FOR_TESTS, path) else found


def _is_key_file(content: bytes) -> bool:
    if content.startswith(b"\x30") and (re.match(_DER_KEY, content) or re.match(_PKCS12_KEY, content)):
        return True
    if content.startswith((b"\xfe\xed\xfe\xed", b"PuTTY-User-Key-File-")):
        return _JKS_KEY_ALGORITHM in content or b"\nPrivate-Lines: " in content
    return b"PRIVATE KEY" in content and bool(re.search(_PEM_FILE, content) or re.match(_SERVICE_ACCOUNT, content))


def _find_embedded_key(content: bytes) -> Secret | None:
    is_found = b"PRIVATE KEY" in content and re.search(_PEM_IN_TEXT, content)
    return Secret("a private key", is_whole_file=False) if is_found else None


def _find_token(content: bytes) -> Secret | None:
    for prefix, pattern in _TOKENS.items():
        if prefix in content and re.search(pattern, content):
            return Secret("an access token", is_whole_file=False)
    return None
