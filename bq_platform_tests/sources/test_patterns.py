from datetime import date

import pytest


def loaded(project, url, paths, **source):
    project.declare(f"data/{url}", source)
    for path in paths:
        project.write(path, f'v\n"{path}"\n')
    project.load()
    return sorted(project.values("v"))


@pytest.mark.parametrize(
    ("url", "wanted", "others"),
    [
        ("*.csv", ["B.CSV", "a.csv"], ["x/c.csv", "a.csv.bak", "acsv"]),
        ("**/*.csv", ["a.csv", "x/y/b.csv"], ["x/b.txt"]),
        ("x", ["x/a.csv", "x/y/b.csv"], ["a.csv"]),
        ("a.csv", ["a.csv"], ["b.csv"]),
        ("[x]/a?*.csv", ["[x]/a?[1].csv"], ["x/ab.csv"]),
        ("*/in/*.csv", ["a/in/1.csv"], ["a/out/1.csv", "a/in/x/2.csv"]),
        ("**", ["_a.csv", "a.csv"], [".a.csv", "~$a.csv", "a.tmp", "_SUCCESS", "_temporary/a.csv"]),
        ("{date}/*.csv", ["2024/01/02/a.csv", "20240103/a.csv"], ["latest/a.csv"]),
        ("x_{date}.csv", ["x_2024-01-02.csv", "x_2024_1_3.csv"], ["x_final.csv"]),
    ],
)
def test_which_files_a_url_means(local, url, wanted, others):
    assert loaded(local, url, wanted + others) == wanted


def test_exclude_names_files_or_folders_at_any_depth(local):
    paths = ["a.csv", "x/draft_1.csv", "old/b.csv", "x/old/c.csv"]
    assert loaded(local, "**/*.csv", paths, exclude=["draft_*", "old"]) == ["a.csv"]


def test_only_declared_parts_become_columns(project):
    paths = ["dt=2024-01-01/shop=a%20b/x=1.csv", "dt=2024-01-01/shop=c/[1] it's.csv"]
    assert loaded(project, "dt={date}/shop={shop}/*.csv", paths) == paths
    assert list(project.types()) == ["v", "shop"]
    assert project.rows("shop, _source_date") == [(s, date(2024, 1, 1)) for s in ("a b", "c")]


def test_parts_take_their_declared_types(local):
    columns = {"year": "INT64", "day": {"type": "DATE", "from": "date"}}
    local.declare("data/{year}/{date}.csv", columns=columns).write("2024/20240506.csv", "v\n1\n")
    local.load()
    assert local.rows("year, day") == [(2024, date(2024, 5, 6))]


@pytest.mark.parametrize("folder", ["2024-13-01", "01-02-2024"])
def test_a_folder_that_is_nearly_a_date_is_named_not_skipped(local, folder):
    local.declare("data/{date}/*.csv").write(f"{folder}/a.csv", "v\n1\n")
    assert f"'{folder}' in its path is not a date" in local.fault()


def test_a_link_back_up_the_tree_doubles_nothing(local):
    local.write("x/a.csv", "v\n1\n")
    (local.data / "x" / "up").symlink_to(local.data)
    local.declare().load()
    assert local.values("_source") == ["x/a.csv"]
