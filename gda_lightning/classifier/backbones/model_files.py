"""Reads a pretrained model's JSON and safetensors files, from a folder or the Hugging Face hub.

Only this module reads them, so no library is given the chance to open a pickle or run code.
"""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from gda_lightning.errors import InputError, RunError

log = logging.getLogger(__name__)
WEIGHTS = "model.safetensors"
TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class ModelFiles:
    """The files at `place`, a folder or owner/name[@revision]. Messages name the setting `key`."""

    place: Path | str
    key: str = "model.name"

    def json(self, filename: str) -> dict[str, Any] | None:
        """Return a JSON file's object, or None if the model has no such file."""
        file = self._find(filename)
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
        file = self._find(WEIGHTS)
        if file:
            files = [file]
        else:
            shards = (self.json(f"{WEIGHTS}.index.json") or {}).get("weight_map", {}).values()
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

    def _find(self, filename: str) -> Path | None:
        if isinstance(self.place, str):
            return self._download(filename)
        file = self.place / filename
        return file if file.is_file() else None

    def _download(self, filename: str) -> Path | None:
        import huggingface_hub as hub
        from huggingface_hub.errors import HFValidationError

        repository, _, revision = str(self.place).partition("@")
        request = {"repo_id": repository, "filename": filename, "revision": revision or None}
        try:
            # A cached copy is not checked for updates, so a study's runs share their weights.
            cached = hub.try_to_load_from_cache(**request)
            if cached:
                return Path(cached) if isinstance(cached, str) else None
            # This fails quickly if the hub is unreachable, where the download retries for minutes.
            size = hub.get_hf_file_metadata(hub.hf_hub_url(**request), timeout=TIMEOUT_SECONDS).size
            if filename.endswith(".safetensors"):
                log.info("Downloading %s (%.0f MB).", repository, (size or 0) / 1e6)
            return Path(hub.hf_hub_download(**request))
        except Exception as error:  # The hub's errors have no common base across its versions.
            response = getattr(error, "response", None)
            status = getattr(response, "status_code", None)
            if status == 404:
                return None
            if isinstance(error, HFValidationError):
                raise InputError(f"{self.key}={self.place} is no folder or model name.") from error
            alternative = (
                f"Or run `hf download {repository} --local-dir FOLDER` on a machine that can, "
                f"and give that folder: {self.key}=FOLDER."
            )
            if status in (401, 403):
                raise InputError(
                    f"{self.key}={self.place} is no folder, and the Hugging Face hub has no such "
                    f"model or refuses it. Check the spelling, or log in. {alternative}"
                ) from error
            reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            raise RunError(
                f"could not download {self.place}: {reason}. Check the connection. {alternative}"
            ) from error
