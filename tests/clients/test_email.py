import email
import email.policy
import ssl

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from conftest import eventually, free_port, invoice


class Inbox:
    def __init__(self):
        self.mails = []

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("gone@"):
            return "550 no such mailbox"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        assert session.authenticated
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


def check_password(server, session, envelope, mechanism, credentials):
    return AuthResult(success=(credentials.login, credentials.password) == (b"postern", b"mail-password"))


@pytest.mark.parametrize("tls", ["starttls", "implicit"])
def test_one_digest_is_sent_once_the_mail_server_is_up(site, tls):
    authority, context, port = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), free_port()
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(site.folder / "config/ca.pem")
    site.write("config/password.txt", "mail-password\r\n")
    settings = f"""
        [email]
        host = "127.0.0.1"
        port = {port}
        tls = "{tls}"
        ca_file = "ca.pem"
        username = "postern"
        password = {{ file = "password.txt" }}
        from = "Postern <postern@example.com>"
        allowed_domains = ["example.com"]
        digest_seconds = 2
    """
    site.start(settings=settings)
    billing = site.system("billing")
    for refused in ["team@example.org", "team%example.org@example.com", "team@example.com\r\nBcc: x@example.org"]:
        assert billing.post("subscribe", json={"deadLetterEmails": [refused]}).status_code == 400
    billing.post("subscribe", json={"deadLetterEmails": ["gone@example.com", "team@EXAMPLE.com"]}).raise_for_status()

    def reject(count):
        for number in range(count):
            billing.post("publish", json=invoice(f"confidential-{number}")).raise_for_status()
            token = billing.get("receive").headers["x-messagingapi-messagetoken"]
            billing.post("reject", params={"messageToken": token, "reason": "confidential"}).raise_for_status()

    reject(5)
    failures = site.output().count("will be tried again")
    eventually(lambda: site.output().count("will be tried again") > failures)

    inbox = Inbox()
    starttls = {"tls_context": context, "require_starttls": True}
    security = starttls if tls == "starttls" else {"ssl_context": context, "auth_require_tls": False}
    server = Controller(inbox, hostname="127.0.0.1", port=port, authenticator=check_password, **security)
    server.start()
    site.stack.callback(server.stop)
    eventually(lambda: inbox.mails)
    reject(1)
    eventually(lambda: len(inbox.mails) == 2)

    assert [mail["subject"] for mail in inbox.mails] == [
        "Postern: 5 new dead letters for billing/invoice.booked.v1/default",
        "Postern: 1 new dead letter for billing/invoice.booked.v1/default",
    ]
    body = inbox.mails[0].get_content()
    assert "rejected: 5" in body
    assert "confidential" not in body
    assert "mail-password" not in site.output()
