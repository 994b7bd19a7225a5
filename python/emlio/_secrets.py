"""Keeps passwords and signatures out of what is shown of a source."""

import os
import re

# What follows a colon is a port, or else a password, which may hold any character.
_PASSWORD = re.compile(r"(^|:/+|//)[^/:\[]*:(?!/|\d+[/,]).*@")
_USER = re.compile(r"(://)[^/]*@")
# In a path, a question mark that no key follows is a wildcard.
_QUERY = re.compile(r"(?i)(https?:/[^?]*)\?[^#]*|\?[\w-]+=[^#]*|#token=.*")


def without_secrets(source: str) -> str:
    """A URL may carry a password, or a signature in its query. So may a mistyped one."""
    for pattern in _PASSWORD, _USER, _QUERY:
        source = pattern.sub(r"\1", source)
    return source


def shown(value: object) -> str:
    """The repr of anything that may be a source, or hold some."""
    if isinstance(value, str | bytes | os.PathLike):
        text = os.fsdecode(value)
        return repr(value if without_secrets(text) == text else without_secrets(text))
    if isinstance(value, list):
        return f"[{', '.join(map(shown, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(shown, value))}{',' * (len(value) == 1)})"
    return repr(value)
