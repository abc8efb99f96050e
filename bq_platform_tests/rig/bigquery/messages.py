"""HTTP requests and answers, as the parts of the proxy pass them around."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Request:
    method: str
    target: str
    headers: dict = field(default_factory=dict)  # by lower-case name
    body: bytes = b""

    @cached_property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @cached_property
    def parameters(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @cached_property
    def project(self):
        return self.path.partition("/projects/")[2].partition("/")[0]

    @cached_property
    def parts(self):
        """The job resource and the file of a multipart upload, else the body and None."""
        if self.parameters.get("uploadType") != "multipart":
            return self.body, None
        boundary = self.headers["content-type"].partition("boundary=")[2].strip('"')
        _, resource, file, _ = (b"\r\n" + self.body).split(f"\r\n--{boundary}".encode())
        return resource.partition(b"\r\n\r\n")[2], file.partition(b"\r\n\r\n")[2]

    @cached_property
    def json(self):
        """The resource that was sent. None if there is none, as with a chunk of a file."""
        if "upload_id" in self.parameters or not self.body:
            return None
        return json.loads(self.parts[0])


@dataclass
class Answer:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)

    @classmethod
    def of(cls, status, resource):
        return cls(status, json.dumps(resource).encode(), {"content-type": "application/json"})

    @classmethod
    def error(cls, status, reason, message):
        errors = [{"domain": "global", "reason": reason, "message": message}]
        return cls.of(status, {"error": {"code": status, "message": message, "errors": errors}})

    @property
    def json(self):
        return json.loads(self.body) if self.body else {}


class Refusal(Exception):
    """BigQuery would turn this down, or the product has promised never to send it."""


def require(condition, message):
    if not condition:
        raise Refusal(message)
