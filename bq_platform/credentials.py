"""Google credentials, by the name that `platform.yaml` gives them."""

from typing import TYPE_CHECKING

from bq_platform.config.project import Project

if TYPE_CHECKING:
    from google.auth.credentials import Credentials


def google_credentials(project: Project, name: str | None, scopes: list[str]) -> "Credentials":
    """The named credentials, or with no name, Application Default Credentials."""
    raise NotImplementedError
