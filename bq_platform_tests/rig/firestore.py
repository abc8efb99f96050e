"""Google's Firestore emulator, from the Cloud SDK."""

import os
import shutil
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from bq_platform_tests.rig.processes import free_port, serving

MISSING = "needs Java, and `gcloud` with its cloud-firestore-emulator component"
_JAR = "platform/cloud-firestore-emulator/cloud-firestore-emulator.jar"
_MAIN = "com.google.cloud.datastore.emulator.firestore.CloudFirestore"


def find_emulator():
    gcloud = shutil.which("gcloud")
    jar = gcloud and Path(gcloud).resolve().parents[1] / _JAR
    return jar if jar and jar.is_file() and shutil.which("java") else None


@contextmanager
def emulator(jar, folder):
    """Yields its host and port."""
    port = free_port()
    command = ["java", "-cp", str(jar), _MAIN, "--host", "127.0.0.1", "--port", str(port)]
    with serving(command, port, folder / "firestore.log", cwd=folder):
        yield f"127.0.0.1:{port}"


def connect(project, database=None):
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import firestore

    assert os.environ["FIRESTORE_EMULATOR_HOST"]
    return firestore.Client(project, AnonymousCredentials(), database)


def write_all(client, collection, documents):
    items = list(documents.items())
    for start in range(0, len(items), 500):
        batch = client.batch()
        for id_, fields in items[start : start + 500]:
            batch.set(client.document(f"{collection}/{id_}"), fields)
        batch.commit()


@pytest.fixture(scope="session")
def firestore_host(tmp_path_factory):
    if (jar := find_emulator()) is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(MISSING)
    with emulator(jar, tmp_path_factory.mktemp("firestore")) as host:
        yield host


@pytest.fixture
def firestore(firestore_host, monkeypatch):
    """A client of an empty project."""
    monkeypatch.setenv("FIRESTORE_EMULATOR_HOST", firestore_host)
    return connect(f"p-{uuid.uuid4().hex[:12]}")
