"""Workers with folders of their own share a sweep through a PostgreSQL that the test starts."""

import os
import shutil
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import optuna
import psycopg
import pytest

from tests import support
from ula_jax import cli
from ula_jax.search.worker import Worker

pytestmark = pytest.mark.second_tier
MAIN = "import sys, ula_jax.cli as cli; sys.exit(cli.main())"


@pytest.fixture(scope="module")
def address():
    places = [os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    pg_ctl = shutil.which("pg_ctl", path=os.pathsep.join(places))
    assert pg_ctl, "This test needs PostgreSQL's pg_ctl, as in `apt-get install postgresql`."
    with socket.create_server(("127.0.0.1", 0)) as listening:
        port = listening.getsockname()[1]
    user = "nobody" if os.geteuid() == 0 else None  # The server refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def control(*arguments):
            command = [pg_ctl, "--pgdata", f"{folder}/data", "--silent", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True)

        control("init", "-o", "--auth=trust --username=ula --no-sync")
        control("start", "--log", f"{folder}/log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}")
        yield f"127.0.0.1:{port}"
        control("stop", "--mode=immediate")


def test_two_workers_make_the_sweep_that_one_would(address, data_root, tmp_path):
    def work(name):
        arguments = support.sweep_arguments(data_root, tmp_path / name)
        storage = f"--storage=postgresql://ula@{address}/postgres"
        return support.python("-c", MAIN, *arguments, "--trials=8", storage)

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, "ab"))
    url = f"postgresql+psycopg://ula@{address}/postgres"
    (study,) = optuna.get_all_study_summaries(url)
    assert study.n_trials == 8
    assert not list(tmp_path.glob("*/sweep.db"))
    for name in "ab":
        assert 1 < len(list(tmp_path.glob(f"{name}/trials/0*"))) < 8

    assert cli.main([*support.sweep_arguments(data_root, tmp_path / "alone"), "--trials=8"]) == 0
    for name in "ab":
        assert support.ranking(tmp_path / name) == support.ranking(tmp_path / "alone")
        support.assert_same_training(tmp_path / name / "best", tmp_path / "alone" / "best")


def test_a_wrong_database_is_named_without_its_password(address, refusal, data_root, tmp_path):
    _, *arguments = support.sweep_arguments(data_root, tmp_path)
    message = refusal(*arguments, f"--storage=postgres://ula:hush@{address}/none", command="sweep")
    assert '"none" does not exist' in message
    assert "hush" not in message


def test_a_database_that_goes_away_is_named_as_the_cause(
    address, refusal, data_root, tmp_path, monkeypatch
):
    server = f"postgresql://ula@{address}"

    def drop_the_database(*_):
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute("DROP DATABASE doomed WITH (FORCE)")

    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute("CREATE DATABASE doomed")
    monkeypatch.setattr(Worker, "run", drop_the_database)
    _, *arguments = support.sweep_arguments(data_root, tmp_path)
    message = refusal(*arguments, f"--storage={server}/doomed", command="sweep")
    assert '"doomed" does not exist' in message
