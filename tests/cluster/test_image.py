"""The Dockerfile's steps and its entry point, run without a container engine."""

import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PREFIX = "/opt/kubestow"


def instructions(wanted):
    lines = (line.partition(" ") for line in (ROOT / "Dockerfile").read_text().splitlines())
    return [rest for word, _, rest in lines if word == wanted]


@pytest.fixture
def stage():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture
def building(stage):
    """The environment of the base image: a `python` with pip, which any user can run."""
    for python in (Path(sys.executable).resolve(), Path("/usr/bin/python3")):
        public = all(each.stat().st_mode & stat.S_IXOTH for each in python.parents)
        if python.exists() and (public or os.getuid() != 0):
            break
    else:
        pytest.skip("no Python here that a user other than root can run")
    (tools := stage / "tools").mkdir()
    (tools / "python").symlink_to(python)
    (tools / "pip").symlink_to(Path(find_spec("pip").origin).parent)
    path = f"{tools}:{os.environ['PATH']}"
    # Compiling every dependency would take most of the test's time.
    return {**os.environ, "PATH": path, "PYTHONPATH": str(tools), "PIP_COMPILE": "0"}


def test_the_build_context_has_what_is_copied():
    copied = [each.split()[:-1] for each in instructions("COPY") if "--from" not in each]
    let_through = (ROOT / ".dockerignore").read_text().splitlines()
    assert {f"!{name}" for names in copied for name in names} <= set(let_through)


def test_the_install_steps_give_an_entry_point_that_runs_without_root(stage, building):
    (source := stage / "src").mkdir()
    for *names, target in (each.split() for each in instructions("COPY") if "--from" not in each):
        for name in names:
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(
                ROOT / name, source / target
            )
    prefix = str(stage / "kubestow")
    for step in instructions("RUN"):
        command = step.replace(PREFIX, prefix)
        subprocess.run(command, shell=True, cwd=source, env=building, check=True, umask=0o022)
    shutil.rmtree(source)

    variables = (each.replace(PREFIX, prefix).replace(":$PATH", "") for each in instructions("ENV"))
    environment = dict(each.split("=") for each in variables)
    user, group = map(int, instructions("USER")[0].split(":"))
    as_user = {"user": user, "group": group, "extra_groups": []} if os.getuid() == 0 else {}
    command = json.loads(instructions("ENTRYPOINT")[0]) + json.loads(instructions("CMD")[0])
    done = subprocess.run(
        [*command, f"--kubeconfig={stage}/none"],
        cwd=stage,
        env=environment,
        capture_output=True,
        text=True,
        **as_user,
    )
    # By now it has imported all that it serves with.
    assert done.stderr == f"error: kubeconfig {stage}/none: no such file\n"
    assert user != 0
