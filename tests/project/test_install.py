"""A wheel and a git URL each give a `gda` command that works outside the checkout."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.helpers import QUICK, ROOT, as_arguments

pytestmark = pytest.mark.slow


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *identity, *arguments], text=True)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_installed_command_runs_the_main_job(route, python):
    listed = git("-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in listed.split("\0")[:-1]:
        if (ROOT / name).exists():
            Path("source", name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, Path("source", name), follow_symlinks=False)
    if route == "wheel":
        built = python("-m", "build", "--no-isolation", "--outdir", "dist", "source")
        assert built.returncode == 0, built.stdout + built.stderr
        (package,) = Path("dist").glob("*.whl")
    else:
        for command in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
            git("-C", "source", *command)
        package = f"git+{Path('source').resolve().as_uri()}"
    options = ("--no-index", "--no-deps", "--no-build-isolation", "--target", "site")
    installed = python("-m", "pip", "install", *options, package)
    assert installed.returncode == 0, installed.stderr
    names = {path.name for path in Path("site").iterdir() if path.suffix != ".dist-info"}
    assert names == {"bin", "gda_lightning"}

    site = str(Path("site").resolve())
    where = "import gda_lightning.configs as found; print(found.__file__)"
    assert python("-c", where, PYTHONPATH=site).stdout.startswith(site)
    done = python("site/bin/gda", "train", *as_arguments(QUICK), "out=run", PYTHONPATH=site)
    assert done.returncode == 0, done.stderr
    assert json.loads(Path("run/results.json").read_text())["m_G"] == 200
    if route == "wheel":
        keys = (
            "study.protocol=grid",
            "study.seeds=1",
            "study.workers=2",
            "trainer.devices=2",
            "out=study",
        )
        done = python("site/bin/gda", "study", *as_arguments(QUICK), *keys, PYTHONPATH=site)
        assert done.returncode == 0, done.stderr
        cells = Path("study").glob("cells/*/results.json")
        assert [json.loads(file.read_text())["world_size"] for file in cells] == [2, 2]
        assert done.stdout.endswith("Report: study/report.html\n")
