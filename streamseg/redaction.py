"""Redaction of URL credentials in text that is stored, displayed or hashed."""

import re

_HTTP_USERINFO = re.compile(r"(https?://)[^/\s]*@", re.IGNORECASE)
# Other schemes keep the part before the colon, which may name a container: abfs://container@account.
_PASSWORD = re.compile(r"(://[^/\s:]*):[^/\s]*@")
# Any parameter may be a token. Outside HTTP, a "?" without "=" is a wildcard. Trailing punctuation is the text's own.
_QUERY = re.compile(r"""(https?://[^\s?]*|://[^\s?]*(?=\?\S*=))\?\S*?(?=[:;,.)\]'"]*(\s|$))""", re.IGNORECASE)


def redact_secrets(text: str) -> str:
    """Return `text` without the passwords, HTTP user names and query strings of its URLs.

    Examples
    --------
    >>> redact_secrets("cannot read https://ann:secret@host/clip.mp4?sig=abc: forbidden")
    'cannot read https://host/clip.mp4: forbidden'
    """
    text = _HTTP_USERINFO.sub(r"\1", text)
    text = _PASSWORD.sub(r"\1@", text)
    return _QUERY.sub(r"\1", text)


def escape_spaces(location: str) -> str:
    """Percent-encode the spaces of an HTTP URL, since a space delimits URLs in messages."""
    return re.sub(r"https?://.*", lambda url: re.sub(r"\s", "%20", url[0]), location, flags=re.IGNORECASE | re.DOTALL)


def redact_location(location: str) -> str:
    """Return an unnormalized path or URL with its credentials redacted."""
    return redact_secrets(escape_spaces(location))
