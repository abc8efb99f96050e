"""The project under test: all of its sources, its configuration, and the comparison."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from random import Random
from threading import Event

import yaml

from bq_platform_tests.system.soak import models

SECONDS_BETWEEN_CHANGES = 0.25


class World:
    def __init__(self, root, seed, warehouse, gcs, drive, api, hubspot, frankfurter, firestore):
        def make(model, where):
            # Each has its own numbers, so that its history does not depend on timing.
            return model(Random(f"{seed} {model.__name__}"), where)

        self.root, self.warehouse, self.random = root, warehouse, Random(seed)
        self.revision, self.changes, self.rows_compared = 0, Counter(), 0
        self.costs, self.events = make(models.LocalFiles, root), make(models.BucketFiles, gcs)
        self.bulk = make(models.Bulk, root)
        self._changing = {
            "local files": self.costs,
            "Cloud Storage": self.events,
            "Drive": make(models.DriveFiles, drive),
            "REST": make(models.RestRecords, api),
            "HubSpot": (deals := make(models.Deals, hubspot)),
            "rates": (rates := make(models.Rates, frankfurter)),
            "Python": (orders := make(models.PythonRecords, root)),
            "Firestore": make(models.Documents, firestore),
        }
        marts = models.Marts(self.costs, rates, deals, orders)
        self._models = [*self._changing.values(), marts, self.bulk]
        self.configure()

    def configure(self):
        tables = {k: v for model in self._models for k, v in model.tables(self.revision).items()}
        config = {"defaults": {"start": models.START}, **self.warehouse.config, "tables": tables}
        text = yaml.safe_dump(config, sort_keys=False)
        models.replace_file(self.root / "platform.yaml", text.encode())

    @contextmanager
    def changing(self):
        stop = Event()

        def keep_changing():
            while not stop.is_set():
                for name, model in self._changing.items():
                    model.change()
                    self.changes[name] += 1
                    stop.wait(SECONDS_BETWEEN_CHANGES)

        with ThreadPoolExecutor(1) as pool:
            changes = pool.submit(keep_changing)
            try:
                yield
            finally:
                stop.set()
        changes.result()

    def expected(self):
        return {k: v for model in self._models for k, v in model.expected(self.revision).items()}

    def differences(self):
        """Yields what is wrong with each table. Stop early, and the large one is not read."""
        expected = self.expected()
        present = {name for name in self.warehouse.tables() if "._bqp_" not in name}
        yield from (f"{name} should not exist" for name in present - expected.keys())
        self.rows_compared = 0
        for name, wanted in expected.items():
            found = self.warehouse.rows(name, wanted.columns)
            if found is None:
                yield f"{name} is missing, or lacks one of: {wanted.columns}"
            elif difference := wanted.difference(found):
                yield f"{name}: {difference}"
            else:
                self.rows_compared += len(found)
