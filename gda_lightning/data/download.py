"""Resumable downloads that never leave a truncated file or an error page under the final name.

`hf_hub_download` and pooch are not used, because both start from the first byte in each new
process. The released pool has 15 GB, and CIFAR's host can take an hour.
"""

import hashlib
import logging
import os
import urllib.request
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError

from gda_lightning.engine import VERSION
from gda_lightning.engine.console import progress_bar
from gda_lightning.errors import InputError, RunError
from gda_lightning.store.files import ZIP_SUFFIXES, digest, intact, locked, store_checksum
from gda_lightning.store.limits import describe_bytes

log = logging.getLogger(__name__)

Check = str | Callable[[Path], object]
TIMEOUT_SECONDS = 30
BYTES_PER_READ = 2**20

RELEASED_POOL_REPOSITORY = "P2333/DM-Improves-AT"
# Each pool has a file name and a size. The smaller cifar10/1m.npz is confidence-filtered, so it
# is not the paper's pool.
RELEASED_POOLS = {"cifar10": ("cifar10/5m.npz", "15 GB"), "cifar100": ("cifar100/1m.npz", "3 GB")}


class _HttpsOnlyRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, request: Any, *response: Any) -> Any:
        following = super().redirect_request(request, *response)
        if following and request.type == "https" and following.type != "https":
            raise URLError(f"it redirects to {following.full_url}, which is not HTTPS")
        return following


class _PartialDownload:
    """The bytes received so far from one URL, with the ETag or date of the server's file."""

    def __init__(self, url: str, target: Path, headers: Mapping[str, str]) -> None:
        self.url = url
        self.name = target.name
        self.headers = headers
        self.file = target.with_name(f".part-{digest(url)}-{target.name}")
        self.version_file = self.file.with_name(self.file.name + ".version")

    @property
    def size(self) -> int:
        return self.file.stat().st_size if self.file.exists() else 0

    def discard(self) -> None:
        self.file.unlink(missing_ok=True)
        self.version_file.unlink(missing_ok=True)

    def _request_rest(self) -> Any:
        request = urllib.request.Request(self.url, None, {"User-Agent": f"gda_lightning/{VERSION}"})
        for name, value in self.headers.items():
            # An access token must not follow a redirect to another host.
            request.add_unredirected_header(name, value)
        version = self.version_file.read_text() if self.version_file.exists() else ""
        if self.size and version:
            # Asking for the last byte again keeps the range valid when the file is complete.
            request.add_header("Range", f"bytes={self.size - 1}-")
            request.add_header("If-Range", version)  # A changed file is sent from its start.
        opener = urllib.request.build_opener(_HttpsOnlyRedirects)
        try:
            return opener.open(request, timeout=TIMEOUT_SECONDS)
        except HTTPError as error:
            if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                self.discard()
            raise

    def _receive(self) -> None:
        with self._request_rest() as response, self.file.open("ab") as file:
            start = self.size - 1 if response.status == HTTPStatus.PARTIAL_CONTENT else 0
            file.truncate(start)
            etag = response.headers.get("ETag", "")
            date = response.headers.get("Last-Modified", "")
            # If-Range accepts only a strong ETag, which starts with a quote.
            self.version_file.write_text(etag if etag.startswith('"') else date)
            total = start + response.length if response.length else 0
            with progress_bar(self.name, total // 1000, "kB", start // 1000) as bar:
                while piece := response.read1(BYTES_PER_READ):
                    file.write(piece)
                    bar.update(file.tell() // 1000 - bar.n)
            if response.length:
                raise ConnectionError(f"the connection ended {response.length:,} bytes early")
            file.flush()
            os.fsync(file.fileno())

    def complete(self) -> None:
        """Download the rest, and retry for as long as each attempt makes progress."""
        while True:
            before = self.size
            try:
                return self._receive()
            except (OSError, HTTPException):
                if self.size <= before:
                    raise


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _is_downloaded(target: Path, check: Check) -> bool:
    if callable(check):
        return intact(target)
    return target.exists() and _md5(target) == check


def _fetch(partial: _PartialDownload, target: Path, check: Check) -> None:
    resumed = partial.size > 0
    partial.complete()
    try:
        if callable(check):
            check(partial.file)
        elif _md5(partial.file) != check:
            raise InputError("its checksum is wrong")
    except InputError:
        partial.discard()
        if not resumed:
            raise
        return _fetch(partial, target, check)  # The bytes from before may have been damaged.
    partial.file.replace(target)
    partial.discard()
    if callable(check) and target.suffix not in ZIP_SUFFIXES:
        store_checksum(target)


def download(
    urls: Sequence[str],
    target: Path,
    check: Check,
    advice: str,
    headers: Mapping[str, str] | None = None,
) -> Path:
    """Download a file from the first mirror that works, unless it is already there.

    Args:
        urls: The mirrors. If any of them uses HTTPS, those without it are ignored.
        target: The path that the file gets once it is complete and checked.
        check: The file's MD5 sum, or a function that raises InputError for a wrong file.
        advice: A sentence that tells the user how to do without the download.
        headers: HTTP headers for the mirrors, which are not sent on after a redirect.

    Raises:
        RunError: No mirror gave the file. The next call continues with what has arrived.
    """
    urls = [url for url in urls if url.startswith("https:")] or urls
    partials = [_PartialDownload(url, target, headers or {}) for url in urls]
    with locked(target):
        if _is_downloaded(target, check):
            return target
        for partial in partials:
            log.info("%s %s", "Resuming" if partial.size else "Downloading", partial.url)
            try:
                _fetch(partial, target, check)
            except (OSError, HTTPException, InputError) as error:
                failure = f"could not download {partial.url}: {error}"
                continue
            for other in partials:
                other.discard()
            return target
    kept = max(partial.size for partial in partials)
    if kept:
        failure += f"\nThe same command continues from the {describe_bytes(kept)} that arrived."
    raise RunError(f"{failure}\n{advice}")


def _check_zip(path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            damaged_member = archive.testzip()
            if damaged_member:
                raise InputError(f"its {damaged_member} is damaged")
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError("it is not an npz file") from error


def download_released_pool(data: str, cache: Path) -> Path:
    """Return the path of the published EDM pool for a data set, and download it if need be."""
    import huggingface_hub as hub
    from huggingface_hub import constants, utils

    filename, size = RELEASED_POOLS[data]
    where = {"repo_id": RELEASED_POOL_REPOSITORY, "filename": filename, "repo_type": "dataset"}
    folder = cache / "downloads" / "huggingface"
    in_hub_layout = hub.try_to_load_from_cache(**where, cache_dir=folder)
    if isinstance(in_hub_layout, str):
        return Path(in_hub_layout)
    target = folder / filename
    if target.exists():
        return target  # It was checked on arrival, and is too large to check in every run.
    advice = "With a copy at hand, use generator=pool generator.source=PATH."
    if constants.HF_HUB_OFFLINE:
        raise RunError(f"could not download {filename}, as HF_HUB_OFFLINE is set.\n{advice}")
    log.info(
        "Downloading the released EDM pool %s from %s: about %s, into %s. "
        "generator.source=train fits a generator here instead.",
        filename,
        RELEASED_POOL_REPOSITORY,
        size,
        folder,
    )
    url = hub.hf_hub_url(**where)
    return download([url], target, _check_zip, advice, utils.build_hf_headers())
