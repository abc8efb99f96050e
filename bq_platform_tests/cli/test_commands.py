import os
import pty
import subprocess
import sys

import pytest

from bq_platform_tests.rig.sandbox import BQP, Sandbox


def test_init_gives_a_project_that_loads(local):
    assert local.bqp("init", "new").returncode == 0
    assert local.bqp("init", "new").returncode == 2
    for command in ("validate", "sync", "status", "verify"):
        assert local.bqp("-C", "new", command).returncode == 0
    sql = "SELECT order_id, amount FROM shop.orders ORDER BY 1"
    done = local.bqp("query", sql, "--format", "csv", "-C", "new")
    assert done.stdout == "order_id,amount\n00017,19.9\n00018,5\n"


def test_the_demo_loads_through_dagster_and_can_be_repeated(tmp_path):
    outputs = [
        subprocess.run([*BQP, "demo"], cwd=tmp_path, capture_output=True, text=True) for _ in "12"
    ]
    assert [(done.returncode, done.stderr) for done in outputs] == [(0, "")] * 2
    assert outputs[0].stdout == outputs[1].stdout
    assert "1296                720" in outputs[0].stdout
    assert (tmp_path / "demo" / ".dagster" / "history").is_dir()


def test_the_demo_leaves_another_project_alone(local):
    assert local.bqp("demo", ".").returncode == 2


def test_plan_shows_the_changes_and_writes_nothing(local):
    local.declare().write("a.csv", "v\n1\n")
    assert local.bqp("plan").stdout == "ds.t: 1 file to add\n  add     a.csv\n"
    assert sorted(os.listdir(local.root)) == ["data", "platform.yaml"]
    assert local.bqp_json("sync", "--json")["tables"][0]["rows_added"] == 1
    local.write("a.csv", "v\n2\n")
    (step,) = local.bqp_json("plan", "--json")["tables"][0]["steps"]
    assert (step["action"], step["source"], step["rows_removed"]) == ("replace", "a.csv", 1)


def test_a_held_file_is_explained_by_every_command(local):
    local.declare(columns={"n": "INT64"}).write("a\x1b.csv", "n\nx\n")
    where = "a\\x1b.csv is held: line 2, column n, value 'x'"
    for command in ("sync", "verify"):
        done = local.bqp(command)
        assert (done.returncode, f"ds.t: {where}" in done.stderr) == (1, True)
    assert where in local.bqp("status").stdout
    assert local.bqp_json("status", "--json")["tables"][0]["held"][0]["source"] == "a\x1b.csv"
    assert local.bqp_json("verify", "--json")["ok"] is False


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["sync", "ds.tt"], "Did you mean 'ds.t'?"),
        (["sync", "--target", "prod"], "no target 'prod'"),
        (["sync", "--from", "yesterday"], "not a day"),
        (["sync", "--from", "2024-02-01", "--to", "2024-01-01"], "Swap them"),
        (["-C", "data", "status"], "bqp init"),
        (["query", "SELECT FROM WHERE"], "syntax error"),
        (["synk"], "No such command"),
    ],
)
def test_wrong_usage_exits_with_2(local, arguments, says):
    done = local.declare().bqp(*arguments)
    assert (done.returncode, says in done.stderr) == (2, True), done.stderr


def test_query_works_before_any_sync(local):
    sql = (
        "SELECT 2 AS z, SUM(n) AS a, 1.5 AS f, NUMERIC '1.234567891' AS n FROM UNNEST([1, 2]) AS n"
    )
    (row,) = local.declare().bqp_json("query", sql, "--format", "json")
    assert list(row.items()) == [("z", 2), ("a", 3), ("f", 1.5), ("n", "1.234567891")]
    done = local.bqp("query", "SELECT * FROM ds.t")
    assert (done.returncode, "bqp sync" in done.stderr) == (1, True)


def test_a_terminal_gets_a_progress_bar(local):
    local.declare().write("a.csv", "v\n1\n")
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run([*BQP, "sync"], cwd=local.root, stderr=terminal, env=environment, check=True)
    assert "100%" in os.read(screen, 65536).decode(errors="replace")


def test_a_sync_imports_only_what_it_needs(tmp_path):
    project = Sandbox(tmp_path).declare(columns={"n": "NUMERIC", "d": "DATE"})
    project.write("a.csv", "n,d\n1.5,2024-01-01\n")
    project.write("b.parquet", {"n": [1], "d": ["2024-01-01"]})
    code = "import sys, bq_platform; assert bq_platform.sync().ok; print(*sys.modules)"
    for unneeded in ({"pandas", "dagster", "sqlglot"}, {"pyarrow", "numpy"}):
        modules = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
        assert not unneeded & set(modules.split())
