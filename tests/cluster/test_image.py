"""The Dockerfile's steps and its entry point, run without a container engine."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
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


def test_the_build_context_has_what_is_copied():
    copied = [each.split()[:-1] for each in instructions("COPY") if "--from" not in each]
    let_through = (ROOT / ".dockerignore").read_text().splitlines()
    assert {f"!{name}" for names in copied for name in names} <= set(let_through)


def test_the_install_steps_give_an_entry_point_that_runs_without_root(stage):
    (source := stage / "src").mkdir()
    for *names, target in (each.split() for each in instructions("COPY") if "--from" not in each):
        for name in names:
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(
                ROOT / name, source / target
            )
    prefix = str(stage / "kubestow")
    building = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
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
