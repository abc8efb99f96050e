"""The `source` of a table."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from bq_platform.config.base import VARIABLE, OneOrMany, SourceModel, fault
from bq_platform.config.firestore import FirestoreConfig
from bq_platform.config.hubspot import HubSpotConfig
from bq_platform.config.names import check_column_name
from bq_platform.config.python import PythonConfig
from bq_platform.config.rates import RatesConfig
from bq_platform.config.rest import RestConfig
from bq_platform.config.secrets import Secrets, secrets_in_url

URL_PART = re.compile(r"\{([^{}/]*)\}")
FileFormat = Literal["parquet", "csv", "tsv", "txt", "json", "jsonl", "avro", "xlsx"]
DecimalMark = Literal[".", ","]


# Dates given as a number: the unit in seconds, and the number's value at the start of 1970.
COUNTED_FORMATS = {
    "epoch_seconds": ("1", 0),
    "epoch_millis": ("0.001", 0),
    "excel_days": ("86400", 25569),
}


def _check_date_format(text: str) -> str:
    if text in COUNTED_FORMATS:
        return text
    used = set(re.findall("%(.?)", text))
    if not used <= set("YymdebBHIMSfpzaA%") or not used & set("YyHI"):
        raise ValueError(
            'write it with %Y %y %m %d %b %B %a %A %H %I %M %S %f %p and %z, as in "%d.%m.%Y"; '
            f"or choose from {', '.join(COUNTED_FORMATS)}"
        )
    return text


DateFormat = Annotated[str, AfterValidator(_check_date_format)]


class FilesConfig(SourceModel):
    reader = "files.source:FilesSource"

    type: Literal["files"]
    url: str = Field(min_length=1)
    exclude: OneOrMany[str] = ()
    on_change: Literal["replace", "append"] = "replace"
    on_delete: Literal["keep", "remove"] = "keep"
    latest: bool = False
    credentials: str | None = None
    format: FileFormat | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    header_row: int | None = Field(None, ge=1)
    skip_footer: int | None = Field(None, ge=0)
    decimal: DecimalMark | None = None
    date_format: DateFormat | None = None
    nulls: OneOrMany[str] = ()
    sheet: str | None = None

    @property
    def summary(self) -> str:
        return f"Every row of `{Secrets(secrets_in_url(self.url)).hide(self.url)}`."

    @property
    def quota(self) -> str | None:
        return "drive" if self.url.startswith("drive://") else None

    @property
    def parts(self) -> list[str]:
        """The names in the URL's `{…}` parts."""
        return _parts(self.url)

    def reading_options(self) -> dict[str, object]:
        """The options that decide which rows a file's bytes give."""
        finding = {"type", "url", "exclude", "on_change", "on_delete", "latest", "credentials"}
        return self.model_dump(exclude=finding, exclude_defaults=True)

    @field_validator("url")
    @classmethod
    def _check_parts(cls, url: str) -> str:
        for part in _parts(url):
            if "," in part or not part:
                raise ValueError(
                    f"'{{{part}}}' is not a path part. Write {{date}}, {{column_name}} or *."
                )
            check_column_name(part)
        return url

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError(
                f"'{encoding}' is not a known encoding. Examples: utf-8, utf-16, cp1250, cp1252."
            ) from None
        return encoding

    @field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, delimiter: str | None) -> str | None:
        if delimiter in ("tab", r"\t"):
            return "\t"
        if delimiter is not None and not re.fullmatch(r'(?!["\r\n])[\x01-\x7f]', delimiter):
            raise ValueError('a delimiter is one ASCII character, such as ";", "|" or tab')
        return delimiter


def _parts(url: str) -> list[str]:
    return list(dict.fromkeys(URL_PART.findall(VARIABLE.sub("", url))))


class SqlConfig(SourceModel):
    type: Literal["sql"]
    file: str | None = None
    query: str | None = None

    @property
    def summary(self) -> str:
        return f"The result of `{self.file}`." if self.file else "The result of a query."

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.file is None) == (self.query is None):
            raise fault("give the SQL either as `file` or as `query`")
        return self


SourceConfig = (
    FilesConfig
    | SqlConfig
    | RatesConfig
    | RestConfig
    | HubSpotConfig
    | PythonConfig
    | FirestoreConfig
)
