"""Reads a pretrained model's JSON and safetensors files, from a folder or the Hugging Face hub.

Only this module reads them, so no library is given the chance to open a pickle or run code.
"""

import json
import logging
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from gda_lightning.errors import InputError, RunError

log = logging.getLogger(__name__)
WEIGHTS = "model.safetensors"
WEIGHT_FILES = (WEIGHTS, f"{WEIGHTS}.index.json", "model.fp16.safetensors")
TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class ModelFiles:
    """The files at `place`, a folder or owner/name[@revision]. Messages name the setting `key`."""

    place: Path | str
    key: str = "model.name"

    def json(self, *filenames: str) -> dict[str, Any] | None:
        """Return the object in one of these JSON files, or None if the model has none of them."""
        file = self._find(*filenames)
        if not file:
            return None
        try:
            content = json.loads(file.read_bytes())
        except ValueError as error:
            raise InputError(f"{file} is not JSON: {error}.") from error
        if not isinstance(content, dict):
            raise InputError(f"{file} must hold a JSON object.")
        return content

    def weights(self) -> dict[str, Tensor]:
        file = self._find(*WEIGHT_FILES)
        files = [file] if file else []
        if file and file.suffix == ".json":
            shards = (self.json(file.name) or {}).get("weight_map", {}).values()
            found = (self._find(Path(shard).name) for shard in sorted(set(shards)))
            files = [file for file in found if file]
        try:
            weights = {key: x for file in files for key, x in load_file(file).items()}
        except SafetensorError as error:
            raise InputError(
                f"the weights in {files[0].parent} are damaged ({error}). Download them again."
            ) from error
        if not weights:
            raise InputError(
                f"{self.place} has no weights in {WEIGHTS}. Only safetensors files are read, "
                "because the other formats can run code."
            )
        return weights

    def _find(self, *filenames: str) -> Path | None:
        """Return the first of these files that is at hand, or else the first that the hub has."""
        if isinstance(self.place, Path):
            return next(filter(Path.is_file, (self.place / name for name in filenames)), None)
        # A cached copy is not checked for updates, so a study's runs share their weights.
        cached = {name: self._in_cache(name) for name in filenames}
        at_hand = (Path(file) for file in cached.values() if isinstance(file, str))
        downloaded = (self._download(name) for name in filenames if cached[name] is None)
        return next(filter(None, chain(at_hand, downloaded)), None)

    def _request(self, filename: str) -> dict[str, Any]:
        repository, _, revision = str(self.place).partition("@")
        return {"repo_id": repository, "filename": filename, "revision": revision or None}

    def _in_cache(self, filename: str) -> Any:
        """Return the cached file's name, the hub's mark for a file known to be absent, or None."""
        import huggingface_hub as hub
        from huggingface_hub.errors import HFValidationError

        try:
            return hub.try_to_load_from_cache(**self._request(filename))
        except HFValidationError as error:
            raise InputError(f"{self.key}={self.place} is no folder or model name.") from error

    def _download(self, filename: str) -> Path | None:
        import huggingface_hub as hub
        from huggingface_hub.errors import GatedRepoError

        request = self._request(filename)
        repository = request["repo_id"]
        try:
            # This fails quickly if the hub is unreachable, where the download retries for minutes.
            size = hub.get_hf_file_metadata(hub.hf_hub_url(**request), timeout=TIMEOUT_SECONDS).size
            if filename.endswith(".safetensors"):
                log.info("Downloading %s (%.0f MB).", repository, (size or 0) / 1e6)
            return Path(hub.hf_hub_download(**request))
        except Exception as error:  # The hub's errors have no common base across its versions.
            response = getattr(error, "response", None)
            status = getattr(response, "status_code", None)
            if status == 404:
                with suppress(Exception):  # This notes in the cache that there is no such file.
                    hub.hf_hub_download(**request)
                return None
            alternative = (
                f"Or run `hf download {repository} --local-dir FOLDER` on a machine that can, "
                f"and give that folder: {self.key}=FOLDER."
            )
            if isinstance(error, GatedRepoError):
                raise InputError(
                    f"{self.key}={self.place} is gated. Accept its licence on its page of the "
                    "Hugging Face hub, and then log in with `hf auth login`."
                ) from error
            if status in (401, 403):
                raise InputError(
                    f"{self.key}={self.place} is no folder, and the Hugging Face hub has no such "
                    f"model or refuses it. Check the spelling, or log in. {alternative}"
                ) from error
            reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            raise RunError(
                f"could not download {self.place}: {reason}. Check the connection. {alternative}"
            ) from error
