"""Downloads that resume, and never leave a cut file or an error page under the final name."""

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

log = logging.getLogger(__name__)
Check = str | Callable[[Path], object]
SECONDS_OF_SILENCE, BYTES_PER_READ = 30, 2**20

RELEASED_POOL_REPOSITORY = "P2333/DM-Improves-AT"
# The file and its size. cifar10/1m.npz is confidence-filtered, so it is not the paper's pool.
RELEASED_POOLS = {"cifar10": ("cifar10/5m.npz", "15 GB"), "cifar100": ("cifar100/1m.npz", "3 GB")}


class _NeverDownToHttp(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, request: Any, *answer: Any) -> Any:
        following = super().redirect_request(request, *answer)
        if following and request.type == "https" != following.type:
            raise URLError(f"it redirects to {following.full_url}, which is not HTTPS")
        return following


class _Partial:
    """What has arrived from one address, and the version of the file that it belongs to."""

    def __init__(self, url: str, target: Path, headers: Mapping[str, str]) -> None:
        self.url, self.name, self.headers = url, target.name, headers
        self.file = target.with_name(f".part-{digest(url)}-{target.name}")
        self.version = self.file.with_name(self.file.name + ".version")

    @property
    def size(self) -> int:
        return self.file.stat().st_size if self.file.exists() else 0

    def discard(self) -> None:
        self.file.unlink(missing_ok=True)
        self.version.unlink(missing_ok=True)

    def _ask(self) -> Any:
        request = urllib.request.Request(self.url, None, {"User-Agent": f"gda_lightning/{VERSION}"})
        for name, value in self.headers.items():  # A token is for this host alone.
            request.add_unredirected_header(name, value)
        if self.size and self.version.exists() and (version := self.version.read_text()):
            # From the last byte that we have, so that a whole file asks for a valid range too.
            request.add_header("Range", f"bytes={self.size - 1}-")
            request.add_header("If-Range", version)  # A changed file is sent from its start.
        opener = urllib.request.build_opener(_NeverDownToHttp)
        try:
            return opener.open(request, timeout=SECONDS_OF_SILENCE)
        except HTTPError as error:
            if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                self.discard()
            raise

    def _receive(self) -> None:
        with self._ask() as response, self.file.open("ab") as file:
            start = self.size - 1 if response.status == HTTPStatus.PARTIAL_CONTENT else 0
            file.truncate(start)
            tag, date = (response.headers.get(name, "") for name in ("ETag", "Last-Modified"))
            self.version.write_text(tag if tag.startswith('"') else date)  # A weak tag is no use.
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
        """Ask again for as long as each attempt gets further than the one before."""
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


def _fetch(partial: _Partial, target: Path, check: Check) -> None:
    resumed = partial.size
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
        return _fetch(partial, target, check)  # The part that was kept may have been the fault.
    partial.file.replace(target)
    partial.discard()
    if callable(check) and target.suffix not in ZIP_SUFFIXES:
        store_checksum(target)


def download(
    urls: Sequence[str],
    target: Path,
    check: Check,
    otherwise: str,
    headers: Mapping[str, str] | None = None,
) -> Path:
    """Fetch `target` from the first mirror that works. If any has HTTPS, only those are asked.

    `check` is its MD5 sum, or a function that refuses a wrong file with an InputError.
    `otherwise` tells the user how to do without the download.
    """
    urls = [url for url in urls if url.startswith("https:")] or urls
    partials = [_Partial(url, target, headers or {}) for url in urls]
    with locked(target):
        if intact(target) if callable(check) else target.exists() and _md5(target) == check:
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
    if kept := max(partial.size for partial in partials):
        failure += f"\nThe same command continues from the {kept / 1e6:,.1f} MB that arrived."
    raise RunError(f"{failure}\n{otherwise}")


def _check_zip(path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():
                raise InputError(f"its {member} is damaged")
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError("it is not an npz file") from error


def download_released_pool(data: str, cache: Path) -> Path:
    """Not with the hub's own function, which starts from the first byte in each new process."""
    import huggingface_hub as hub
    from huggingface_hub import constants, utils

    filename, size = RELEASED_POOLS[data]
    where = {"repo_id": RELEASED_POOL_REPOSITORY, "filename": filename, "repo_type": "dataset"}
    folder = cache / "downloads" / "huggingface"
    if isinstance(earlier := hub.try_to_load_from_cache(**where, cache_dir=folder), str):
        return Path(earlier)  # Where release 0.1 put it.
    if (target := folder / filename).exists():
        return target  # It was checked on arrival, and is too large to check in every run.
    otherwise = "With a copy at hand, use generator=pool generator.source=PATH."
    if constants.HF_HUB_OFFLINE:
        raise RunError(f"could not download {filename}, as HF_HUB_OFFLINE is set.\n{otherwise}")
    log.info(
        "Downloading the released EDM pool %s from %s: about %s, into %s. "
        "generator.source=train fits a generator here instead.",
        *(filename, RELEASED_POOL_REPOSITORY, size, folder),
    )
    url, headers = hub.hf_hub_url(**where), utils.build_hf_headers()
    return download([url], target, _check_zip, otherwise, headers)
