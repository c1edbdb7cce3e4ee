"""Keeps the password in `MLFLOW_TRACKING_URI` out of messages, logs and files."""

import os
from urllib.parse import unquote, urlsplit


def hide_password(text: str) -> str:
    """Remove the tracking server's user name and password from `text`."""
    after_scheme = os.environ.get("MLFLOW_TRACKING_URI", "").partition("://")[2]
    credentials = after_scheme.rpartition("@")[0]
    if not credentials or after_scheme.startswith("/"):  # a file's path may hold an @ too
        return text
    spellings = [credentials, unquote(credentials)]
    for spelling in spellings:
        text = text.replace(f"{spelling}@", "")
    # A URL parser ends the host at an unescaped / # or ?, and its error quotes what came before.
    if (head := urlsplit(f"//{credentials.replace('[', '/').replace(']', '/')}").netloc).count(":"):
        text = text.replace(head, "***")
    return text
