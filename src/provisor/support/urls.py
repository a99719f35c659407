"""What a URL's host may be trusted with, and what of a URL may be shown."""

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
    """URLs in a message, without their passwords and conda's tokens."""
    return re.sub(r"/t/[\w-]+/", "/t/***/", re.sub(r"(?<=://)[^/\s]+@", "***@", text))


def shown(url: str) -> str:
    """Without the parts in which servers put secrets."""
    return without_secrets(re.sub(r"(?<=://)[^/]*@|[?#].*|[^!-~]", "", url))
