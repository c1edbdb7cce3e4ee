"""Fetches a file once."""

import hashlib
import uuid
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import torch
from torch.hub import tqdm

from .._base.errors import InputError

_SILENCE_S, _CHUNK = 60, 2**17


def download(url: str) -> Path:
    """The cached copy of a URL, under torch's hub folder. The first call shows its progress."""
    mark = hashlib.sha256(url.encode()).hexdigest()[:16]
    folder = Path(torch.hub.get_dir(), "raysearch", "downloads", mark)
    try:
        path = folder / (Path(urlsplit(url).path).name or "file")
        if not path.is_file():
            _fetch(url, path)
    except Exception as error:
        raise InputError(
            f"Could not download {url}: {error}. Fetch it another way, and name the file."
        ) from error
    return path


def _fetch(url: str, path: Path) -> None:
    """torch's own download would wait for ever, and keep a file that was cut short."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        with (
            urlopen(Request(url, headers={"User-Agent": "raysearch"}), timeout=_SILENCE_S) as reply,
            draft.open("wb") as file,
            tqdm(total=reply.length, unit="B", unit_scale=True) as progress,
        ):
            while chunk := reply.read(_CHUNK):
                progress.update(file.write(chunk))
            if reply.length:
                raise EOFError(f"the connection closed {reply.length:,} bytes before the end")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
