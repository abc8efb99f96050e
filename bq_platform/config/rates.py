"""The `rates` source's options."""

from typing import ClassVar, Literal

from bq_platform.config.base import Model


class RatesConfig(Model):
    default_every: ClassVar[str] = "1h"  # how often Dagster looks, unless the table says

    type: Literal["rates"]
    provider: Literal["frankfurter", "currencyapi", "ecb_file"]

    @property
    def summary(self) -> str:
        return f"Currency rates by day, from {self.provider}."
