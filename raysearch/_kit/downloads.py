"""Fetches a file once."""

import hashlib
from pathlib import Path
from urllib.parse import urlsplit

import torch

from .._errors import InputError


def download(url: str) -> Path:
    """The cached copy of a URL, under torch's hub folder. The first call shows its progress."""
    folder = Path(torch.hub.get_dir(), "raysearch", hashlib.sha256(url.encode()).hexdigest()[:16])
    path = folder / (Path(urlsplit(url).path).name or "file")
    if not path.is_file():
        folder.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path))
        except Exception as error:
            raise InputError(
                f"Could not download {url}: {error}. Fetch it another way, and name the file."
            ) from error
    return path
