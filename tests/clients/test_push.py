import base64
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from azure.core.exceptions import ResourceNotFoundError
from azure.core.messaging import CloudEvent
from azure.eventgrid import EventGridEvent
from azure.storage.queue import QueueClient
from standardwebhooks import Webhook, WebhookVerificationError

from conftest import HERE, INVOICE, eventually, free_port, invoice


class Receiver(BaseHTTPRequestHandler):
    def do_OPTIONS(self):
        self.reply(200, {"WebHook-Allowed-Origin": "*"})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        if self.headers["aeg-event-type"] == "SubscriptionValidation":
            code = EventGridEvent.from_dict(json.loads(body)[0]).data["validationCode"]
            return self.reply(200, {}, json.dumps({"validationResponse": code}).encode())
        self.server.deliveries.append((dict(self.headers), body))
        self.reply(500 if self.path == "/broken" else 200, {})

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"content-length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def webhook():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.deliveries, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def azurite(site, monkeypatch):
    port, key = free_port(), base64.b64encode(b"a key for this test").decode()
    monkeypatch.setenv("AZURITE_ACCOUNTS", f"account:{key}")
    options = ["--queueHost", "127.0.0.1", "--queuePort", str(port), "--inMemoryPersistence", "--disableTelemetry"]
    site.spawn([HERE / "node_modules/.bin/azurite-queue", *options, "--skipApiVersionCheck"], "successfully listens")
    return f"DefaultEndpointsProtocol=http;AccountName=account;AccountKey={key};QueueEndpoint=http://127.0.0.1:{port}/account"


def queued(connection, queue, count):
    def peek():
        try:
            texts = [each.content for each in QueueClient.from_connection_string(connection, queue).peek_messages(32)]
        except ResourceNotFoundError:
            return None
        return len(texts) == count and texts

    return eventually(peek)


@pytest.mark.parametrize("form", ["cloudEvents", "eventGrid"])
def test_deliveries_verify_and_parse_with_other_peoples_libraries(site, webhook, form):
    site.start()
    billing = site.system("billing")

    def push(message_id, **settings):
        secret = billing.post("subscribe", json=settings).json()["signingSecret"]
        billing.post("publish", json=invoice(message_id)).raise_for_status()
        return secret, *eventually(lambda: webhook.deliveries and webhook.deliveries.pop())

    secret, headers, body = push("1", push={"url": webhook.url, "format": form})
    Webhook(secret).verify(body, headers)
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(body.replace("12.5", "99.5"), headers)
    parsed = json.loads(body)
    event = CloudEvent.from_dict(parsed) if form == "cloudEvents" else EventGridEvent.from_dict(parsed[0])
    assert (event.subject, event.data) == ("INV-1", invoice("1"))
    assert subprocess.check_output(["node", HERE / "deserialize.mjs", form], input=body, text=True).strip() == INVOICE

    new_secret, headers, body = push("2", rotateSigningSecret=True)
    assert new_secret != secret
    for each in [secret, new_secret]:
        Webhook(each).verify(body, headers)


def test_a_storage_queue_is_created_and_filled(site, azurite):
    site.start()
    billing = site.system("billing")
    push = {"handler": "storageQueue", "connectionString": azurite, "entity": "invoices", "format": "eventGrid"}
    billing.post("subscribe", json={"push": push}).raise_for_status()
    billing.post("publish", json=invoice("1")).raise_for_status()
    [text] = queued(azurite, "invoices", 1)
    assert EventGridEvent.from_json(base64.b64decode(text)).data == invoice("1")


def test_the_qualitas_queues_are_written(site, azurite, webhook):
    port = free_port()
    endpoints = [{"Path": "fine", "EventTypes": ["A"]}, {"Path": "broken", "EventTypes": ["B"]}]
    file = {
        "Kestrel": {"EndPoints": {"Http": {"Url": f"http://localhost:{port}"}}},
        "Storage": {"Enabled": True, "ConnectionString": azurite},
        "Services": [{"BaseAddress": webhook.url, "Endpoints": endpoints}],
    }
    site.write("appsettings.json", file)
    site.start("dev", "--config", "appsettings.json")
    events = [{"id": kind, "eventType": kind, "subject": "<&>", "eventTime": "2030-01-02T15:04:05Z"} for kind in "ABC"]
    httpx.post(f"http://127.0.0.1:{port}/api/events", json=events).raise_for_status()

    received = [json.loads(text) for text in queued(azurite, "qs-aeg-emulator-received", 3)]
    assert {each["event"]["id"]: len(each["subscriptions"]) for each in received} == {"A": 1, "B": 1, "C": 0}
    assert received[0]["event"]["subject"] == "<&>"
    dead = [json.loads(text) for text in queued(azurite, "qs-aeg-emulator-deadletter", 2)]
    reasons = {each["event"]["id"]: each["deadletterReason"] for each in dead}
    assert reasons == {"B": "Invalid http response: 500", "C": "No subscribers"}
