"""The package, installed outside the checkout as a user would install it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from bq_platform_tests.rig import dagster
from bq_platform_tests.rig.manual import ROOT

UV = Path(sys.executable).with_name("uv")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def interpreter(version):
    candidates = [shutil.which(f"python{version}")]
    if shutil.which("pyenv"):  # whose shims are on the PATH even when they cannot run
        prefix = subprocess.run(["pyenv", "prefix", version], capture_output=True, text=True)
        candidates += [f"{prefix.stdout.strip()}/bin/python"] * (prefix.returncode == 0)
    for candidate in filter(None, candidates):
        asked = [candidate, "-c", "import sys; print(sys.executable)"]
        if path := subprocess.run(asked, capture_output=True, text=True).stdout.strip():
            return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"install Python {version}")


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """With the locked dependencies, so that only a change of ours can break it."""
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--out-dir", folder, "--python", sys.executable, ROOT)  # by way of an sdist
    return [*folder.glob("*.whl"), "--constraint", ROOT / "requirements" / "base.txt"]


@pytest.fixture(scope="session")
def git_url():
    """The last commit, with the newest dependencies that it allows."""
    return [f"bq_platform @ git+{ROOT.as_uri()}"]


@pytest.mark.parametrize("version", ["3.11", "3.13"])
@pytest.mark.parametrize("origin", ["wheel", "git_url"])
def test_the_demo_and_the_ui_work(request, tmp_path, monkeypatch, origin, version):
    python, bqp = (tmp_path / "env" / "bin" / name for name in ("python", "bqp"))
    run(UV, "venv", "--python", interpreter(version), "env", cwd=tmp_path)
    run(UV, "pip", "install", "--python", python, *request.getfixturevalue(origin), cwd=tmp_path)
    home = run(python, "-c", "import bq_platform; print(bq_platform.__file__)", cwd=tmp_path)
    assert Path(home).is_relative_to(tmp_path)
    assert "ads.costs" in run(bqp, "demo", cwd=tmp_path)
    run(bqp, "verify", "ads.costs", "ads.ad_network", cwd=tmp_path / "demo")

    run(bqp, "init", "shop", cwd=tmp_path)
    shop = SimpleNamespace(root=tmp_path / "shop")
    monkeypatch.setattr(dagster, "BQP", [str(bqp)])
    with dagster.dev_server(shop) as graphql:
        assert {run["status"] for run in dagster.wait_until_idle(graphql)} == {"SUCCESS"}
    assert "00017" in run(bqp, "query", "SELECT order_id FROM shop.orders", cwd=shop.root)
