"""dagster-gcp's `BigQueryResource` as a target.

Its settings are read, and its client is not used: that one ignores emulators, and sets a
process-wide variable that fails if it is set already.
"""

import json
from base64 import b64decode
from collections.abc import Callable
from typing import Any

from google.auth import load_credentials_from_dict
from google.auth.credentials import Credentials
from google.auth.exceptions import GoogleAuthError

from bq_platform.config.project import Project
from bq_platform.config.targets import BigQueryTarget
from bq_platform.errors import ConfigError


def target_and_credentials(
    resource: Any, project: Project
) -> tuple[BigQueryTarget, Callable[[list[str]], Credentials] | None]:
    if not resource.project:
        raise ConfigError("the BigQueryResource has no `project`. Give it one.")
    settings = {"type": "bigquery", "project": resource.project, "location": resource.location}
    target = project.validate(BigQueryTarget, settings, "the BigQueryResource")

    def credentials(scopes: list[str]) -> Credentials:
        try:
            key = json.loads(b64decode(resource.gcp_credentials))
            loaded: Credentials = load_credentials_from_dict(key, scopes)[0]
        except (ValueError, GoogleAuthError):
            raise ConfigError(
                "`gcp_credentials` is not a key file in base64. Encode it again."
            ) from None
        return loaded

    return target, credentials if resource.gcp_credentials else None
