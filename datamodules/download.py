"""Downloads that never leave a cut file or an error page under the final name."""

import logging
from collections.abc import Callable, Sequence
from http.client import HTTPException
from pathlib import Path

from gda_lightning.errors import InputError, RunError
from gda_lightning.files.integrity import intact, store_checksum
from gda_lightning.files.storage import atomic, locked

log = logging.getLogger(__name__)

RELEASED_POOL_REPOSITORY = "P2333/DM-Improves-AT"
# The file and its size. cifar10/1m.npz is confidence-filtered, so it is not the paper's pool.
RELEASED_POOLS = {"cifar10": ("cifar10/5m.npz", "15 GB"), "cifar100": ("cifar100/1m.npz", "3 GB")}


def download(
    urls: Sequence[str], target: Path, check: str | Callable[[Path], object], otherwise: str
) -> Path:
    """Fetch `target` from the first mirror that works.

    `check` is its MD5 sum, or a function that refuses a wrong file with an InputError.
    `otherwise` tells the user how to do without the download.
    """
    from torchvision.datasets.utils import check_integrity, download_url

    with locked(target):
        if check_integrity(target, check) if isinstance(check, str) else intact(target):
            return target
        for url in urls:
            log.info("Downloading %s", url)
            try:
                with atomic(target) as temporary:
                    md5 = check if isinstance(check, str) else None
                    download_url(url, temporary.parent, temporary.name, md5)
                    if callable(check):
                        check(temporary)
                if callable(check):
                    store_checksum(target)
                return target
            except (OSError, RuntimeError, HTTPException, InputError) as error:
                failure = f"could not download {url}: {error}"
    raise RunError(f"{failure}\n{otherwise}")


def download_released_pool(data: str, cache: Path) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    filename, size = RELEASED_POOLS[data]
    where = {"repo_type": "dataset", "cache_dir": cache / "downloads" / "huggingface"}
    if isinstance(
        found := try_to_load_from_cache(RELEASED_POOL_REPOSITORY, filename, **where), str
    ):
        return Path(found)
    log.info(
        "Downloading the released EDM pool %s from %s: about %s, into %s. "
        "generator.source=train fits a generator here instead.",
        *(filename, RELEASED_POOL_REPOSITORY, size, where["cache_dir"]),
    )
    try:
        return Path(hf_hub_download(RELEASED_POOL_REPOSITORY, filename, **where))
    except Exception as error:  # The hub's errors have no common base across its versions.
        raise RunError(
            f"could not download {filename} from {RELEASED_POOL_REPOSITORY}: {error}\n"
            "With a copy at hand, use generator=pool generator.source=PATH."
        ) from error
