"""Gives DuckDB its extensions from installed wheels, so that it downloads nothing."""

import sysconfig
from pathlib import Path

import duckdb


def use_installed_extensions(folder):
    plain_connect = duckdb.connect

    def connect(*arguments, config=None):
        options = {"extension_directory": str(folder), "autoinstall_known_extensions": False}
        options |= config or {}
        zone = options.pop("TimeZone", "UTC")  # as an option, it makes DuckDB try to fetch ICU
        connection = plain_connect(*arguments, config=options)
        connection.execute(f"SET GLOBAL TimeZone = '{zone}'")
        return connection

    duckdb.connect = connect
    packages = Path(sysconfig.get_path("purelib"))
    with connect() as connection:
        for file in packages.glob("duckdb_extension_*/**/*.duckdb_extension"):
            connection.install_extension(str(file))
