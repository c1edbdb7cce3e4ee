"""Downloads a file once, and checks it before it enters the cache."""

import hashlib
import logging
import re
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urldefrag, urlsplit

import pooch
import torch
from tqdm import tqdm

from ..._base.errors import InputError

_TIMEOUT_S, _CHUNK_BYTES, _SNIFFED_BYTES = 60, 2**17, 4096
_HTML_START = re.compile(
    rb"(\xef\xbb\xbf)?(\s|<\?xml[^>]*>|<!--[^>]*>)*<(!doctype\s+html|html|head|body|meta|script)\b",
    re.IGNORECASE,
)
_WEB_PAGE = "the address gave a web page, not the file. It may have moved, or need a login"


def download(url: str) -> Path:
    """Return the cached copy of a URL, under torch's hub folder, and download it if there is none.

    A URL that ends in `#sha256=HEX`, as for pip, must give a file with that hash. A wrong hash, a
    web page and a file that is cut short are each an `InputError`, and are never cached.
    """
    address, fragment = urldefrag(url)
    digest = parse_qs(fragment).get("sha256", [None])[0]
    key = hashlib.sha256(address.encode()).hexdigest()[:16]
    folder = Path(torch.hub.get_dir(), "raysearch", "downloads", key)
    path = folder / (Path(urlsplit(address).path).name or "file")
    pooch.get_logger().setLevel(logging.WARNING)  # its advice is about its own arguments
    try:
        if path.is_file() and _is_web_page(path):
            path.unlink()
        pooch.retrieve(address, digest, path.name, folder, downloader=_fetch)
    except Exception as error:
        cause = str(error).rstrip(".")
        raise InputError(
            f"Could not download {address}: {cause}. Fetch it another way, and name the file."
        ) from error
    return path


def _fetch(url: str, temporary: str, registry: Any) -> None:
    """Download into pooch's temporary file, which pooch deletes if this raises."""
    with tqdm(total=1, unit="B", unit_scale=True, leave=False) as bar:  # pooch sets the total
        pooch.HTTPDownloader(
            progressbar=bar,
            chunk_size=_CHUNK_BYTES,
            timeout=_TIMEOUT_S,
            headers={"User-Agent": "raysearch"},
            hooks={"response": _refuse_html},
        )(url, temporary, registry)
    if _is_web_page(Path(temporary)):
        raise ValueError(_WEB_PAGE)
    if not Path(temporary).stat().st_size:
        raise ValueError("the file is empty")


def _refuse_html(response: Any, **_: Any) -> None:
    if response.status_code == 200 and "text/html" in response.headers.get("Content-Type", ""):
        raise ValueError(_WEB_PAGE)


def _is_web_page(path: Path) -> bool:
    with path.open("rb") as file:
        return _HTML_START.match(file.read(_SNIFFED_BYTES)) is not None
