"""Starts a W&B run. wandb itself finds the login, the server, the mode and the project."""

import logging
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from gda_lightning.engine.process import environment, not_yet_set
from gda_lightning.errors import InputError

log = logging.getLogger(__name__)
DEFAULT_PROJECT = "gda_lightning"
OFFLINE_MODES = ("offline", "dryrun", "disabled")


def _why_not_online() -> str | None:
    """Return the reason why the run must be offline, or None if it can be online.

    Without this check, `wandb.init` would prompt for a key, or wait 90 s for a lost server.
    """
    import wandb

    if wandb.run:  # The caller has a run open, and `login` would do nothing.
        return "like your own run" if wandb.run.settings.mode in OFFLINE_MODES else None
    try:
        return None if wandb.login(prompt=False) else "as `wandb login` has not been run"
    except wandb.errors.Error as error:
        log.warning("W&B could not log in: %s", error)
        return "as the login failed"
    except ValueError as error:
        raise InputError(
            f"W&B refuses a WANDB_* variable. Correct it, or use logger=csv.\n{error}"
        ) from error


def _start(folder: Path, keys: Mapping[str, Any], reason: str | None, **arguments: Any) -> Any:
    import wandb

    wandb_settings = wandb.setup().settings
    if wandb_settings.mode in OFFLINE_MODES:
        reason = "as its settings ask"
    elif reason:
        arguments["mode"] = "offline"
    arguments |= {name: value for name, value in keys.items() if value}
    arguments.setdefault("name", wandb_settings.run_name or folder.name)
    if arguments.get("project", DEFAULT_PROJECT) == DEFAULT_PROJECT:
        arguments["project"] = wandb_settings.project or DEFAULT_PROJECT
    arguments |= {
        "dir": os.environ.get("WANDB_DIR") or folder,
        "reinit": "create_new",
        "settings": wandb.Settings(silent=True, console="off"),
    }
    try:
        run = wandb.init(**arguments)
    except wandb.errors.Error as error:
        if reason:
            raise InputError(f"W&B could not start: {error} Or use logger=csv.") from error
        log.warning("W&B could not start online: %s", error)
        run, reason = wandb.init(**arguments, mode="offline"), "as the server refused the run"
    if run.disabled:
        log.info("W&B is disabled by its settings, so nothing is logged to it.")
    elif run.offline:
        stored = shlex.quote(str(Path(run.dir).parent))
        log.info("W&B is offline, %s. To upload the run: wandb sync %s", reason, stored)
    else:
        log.info("W&B run: %s", run.url)
    return run


@contextmanager
def wandb_run(out: Path, keys: Mapping[str, Any], **arguments: Any) -> Iterator[Any]:
    """Yield a new W&B run, even when training resumes: syncing a resumed run erases its history.

    The `wandb.*` keys that are set take priority over wandb's own settings.
    """
    folder = out.resolve()
    folders = {f"WANDB_{kind}_DIR": str(folder / "wandb") for kind in ("CACHE", "DATA")}
    with environment(not_yet_set(folders | {"WANDB_SILENT": "true"})), ExitStack() as stack:
        import wandb

        if not wandb.run:  # Its service would keep writing logs under this run's folder.
            stack.callback(wandb.teardown)
        reason = _why_not_online()
        if reason:
            stack.enter_context(environment(not_yet_set({"WANDB_ERROR_REPORTING": "false"})))
        run, status = _start(folder, keys, reason, **arguments), 1
        try:
            yield run
            status = 0
        finally:
            run.finish(exit_code=status)
