"""Compare the hosts of URLs, and redact URLs for display."""

import re
from ipaddress import ip_address
from urllib.parse import urlsplit


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def same_host(url: str, other: str) -> bool:
    return urlsplit(url).netloc.lower() == urlsplit(other).netloc.lower()


def without_secrets(text: str) -> str:
    """Redact the logins and conda tokens of the URLs in a text."""
    return re.sub(r"/t/[\w-]+/", "/t/***/", re.sub(r"(?<=://)[^/\s]+@", "***@", text))


def redact_url(url: str) -> str:
    """Return a URL without its login, query and fragment, which can contain secrets."""
    return without_secrets(re.sub(r"(?<=://)[^/]*@|[?#].*|[^!-~]", "", url))
