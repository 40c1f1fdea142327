"""Real W&B runs, offline or against a loopback server, read back from their logs."""

import json
import os
import shlex
import struct
from pathlib import Path

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from gda_lightning.engine.console import show_messages
from gda_lightning.engine.tracking import wandb_run
from gda_lightning.errors import InputError
from tests import wandb_server
from tests.helpers import tiny

pytestmark = pytest.mark.slow

BLOCK, HEADER = 32768, 7
WHOLE, LAST_PIECE = 1, 4


def read_records(path):
    """The file is a LevelDB log of protocol buffers."""
    content, position, pieces = path.read_bytes(), HEADER, b""
    while position + HEADER <= len(content):
        if (left := BLOCK - position % BLOCK) < HEADER:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", content, position)
        pieces += content[position + HEADER : position + HEADER + length]
        position += HEADER + length
        if kind in (WHOLE, LAST_PIECE):
            yield Record.FromString(pieces)
            pieces = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.mark.parametrize("devices", [1, 2])
def test_config_metrics_and_images_are_logged_once_under_out(devices, train):
    results = train(f"trainer.devices={devices}", **tiny("edm"), logger="wandb", out="run")
    (log,) = Path().rglob("*.wandb")
    assert log.is_relative_to("run")
    records = list(read_records(log))
    config = next(values(x.run.config.update) for x in records if x.HasField("run"))
    assert (config["mG"], config["generator"]["name"]) == (200, "edm")
    rows = [values(x.history.item) for x in records if x.HasField("history")]
    gaps = [(row["trainer/global_step"], row["gap/gap"]) for row in rows if "gap/gap" in row]
    assert gaps == [(x["step"], pytest.approx(x["gap"])) for x in results["history"]]
    accuracies = [row["test/accuracy"] for row in rows if "test/accuracy" in row]
    assert accuracies == [results["test"]["accuracy"]]
    pictures = {file.name.partition("_")[0] for file in log.parent.rglob("*.png")}
    assert pictures == {"samples", "neighbours", "gap", "confusion", "mistakes"}


@pytest.fixture
def account(monkeypatch, tmp_path):
    """A user's home and W&B server. The proxy keeps any other host from being reached."""
    for name in [x for x in os.environ if x.startswith("WANDB_") and "ERROR_REPORTING" not in x]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("NETRC", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    show_messages()
    with wandb_server.running() as server:
        for name in ("https_proxy", "HTTPS_PROXY"):
            monkeypatch.setenv(name, server.url)
        yield server
    assert not server.other_hosts


def write_login(server, key=wandb_server.KEY, settings=""):
    """The two files of `wandb login --host`."""
    host = server.url.removeprefix("http://")
    Path(".netrc").write_text(f"machine {host}\n  login user\n  password {key}\n")
    Path(".config/wandb").mkdir(parents=True)
    Path(".config/wandb/settings").write_text(f"[default]\nbase_url = {server.url}\n{settings}")


def started(out="run", **keys):
    with wandb_run(Path(out), {"project": "gda_lightning", "tags": [], **keys}) as run:
        return run.settings


def test_a_real_login_takes_the_run_to_the_users_server(account, python, capsys):
    login = python("-m", "wandb", "login", "--host", account.url, wandb_server.KEY)
    assert login.returncode == 0, login.stderr
    assert started().mode == "online"
    assert account.runs[0]["project"] == "gda_lightning"
    assert f"W&B run: {account.url}/" in capsys.readouterr().out


def test_wandb_offline_is_obeyed_by_a_user_who_is_logged_in(account, capsys):
    write_login(account)
    Path("wandb").mkdir()
    Path("wandb/settings").write_text("[default]\nmode = offline\n")
    assert started("my run").mode == "offline"
    assert not account.requests
    _, _, folder = shlex.split(capsys.readouterr().out.partition("To upload the run: ")[2])
    assert list(Path(folder).glob("*.wandb"))


def test_the_keys_come_first_and_then_wandbs_own_settings(account, monkeypatch):
    write_login(account, settings="mode = offline\nproject = from-file\nentity = team\n")
    assert started().project == "from-file"
    monkeypatch.setenv("WANDB_PROJECT", "from-variable")
    monkeypatch.setenv("WANDB_TAGS", "a,b")
    found = started()
    assert (found.project, found.entity, found.run_tags) == ("from-variable", "team", ("a", "b"))
    found = started(project="typed", tags=["c"])
    assert (found.project, found.run_tags, found.run_name) == ("typed", ("c",), "run")


def test_without_a_login_it_goes_offline_and_never_prompts(account, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_BASE_URL", account.url)
    monkeypatch.setattr("wandb.errors.term.can_use_terminput", lambda: True)
    monkeypatch.setattr("wandb.errors.term.terminput", pytest.fail)
    assert started().mode == "offline"
    assert not account.requests
    assert "`wandb login` has not been run" in capsys.readouterr().out


def test_a_refused_key_goes_offline_with_the_reason(account, capsys):
    write_login(account, key="f" * 40)
    assert started().mode == "offline"
    assert "could not log in" in capsys.readouterr().err


def test_the_callers_own_run_goes_on(account, monkeypatch):
    monkeypatch.setenv("WANDB_BASE_URL", account.url)
    with wandb.init(mode="offline") as theirs:
        assert started().mode == "offline"
        theirs.summary["after"] = 1
        assert (wandb.run, theirs.summary["after"]) == (theirs, 1)
    wandb.teardown()


def test_a_mistyped_variable_is_a_mistake_in_the_input(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "ofline")
    with pytest.raises(InputError, match="ofline"):
        started()
