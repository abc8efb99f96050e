"""A real SMTP server on loopback, as a pytest plugin."""

from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller

from bq_platform_tests.rig.processes import free_port


class Mailbox:
    def __init__(self, port):
        self.url = f"mailto://127.0.0.1:{port}?from=bqp@example.com&to=team@example.com"
        self.messages = []  # each an `email.message.EmailMessage`
        self.refusing = False

    def take(self):
        """The subject and text of each message since the last call."""
        taken, self.messages[:] = list(self.messages), []
        return [
            f"{message['Subject']}\n{message.get_body(('plain',)).get_content()}"
            for message in taken
        ]

    async def handle_DATA(self, server, session, envelope):
        if self.refusing:
            return "451 Try again later"
        self.messages.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"


@pytest.fixture
def smtp():
    port = free_port()
    mailbox = Mailbox(port)
    controller = Controller(mailbox, "127.0.0.1", port, server_hostname="localhost")
    controller.start()
    yield mailbox
    controller.stop()
