import importlib
import subprocess
import sys

import httpx
from openapi_spec_validator import validate

from conftest import invoice


def test_a_generated_client_does_the_main_job(site, monkeypatch):
    site.start()
    validate(httpx.get(f"{site.url}/openapi.json").json())
    site.write("generator.json", {"post_hooks": [], "content_type_overrides": {}})
    generate = ["generate", "--url", f"{site.url}/openapi.json", "--meta", "none", "--config", "generator.json"]
    subprocess.run([sys.executable, "-m", "openapi_python_client", *generate], cwd=site.folder, check=True)
    monkeypatch.syspath_prepend(site.folder)

    def call(name, **arguments):
        operation = importlib.import_module(f"postern_client.api.invoice_booked_v1.{name}_invoice_booked_v1")
        return operation.sync_detailed(client=client, **arguments)

    client = importlib.import_module("postern_client").AuthenticatedClient(site.url, site.postern("token", "billing"))
    models = importlib.import_module("postern_client.models")
    assert call("subscribe", body=models.Subscribe(lock_seconds=30)).parsed.backlog == 0
    assert call("publish", body=models.InvoiceBookedV1.from_dict(invoice("1"))).status_code == 200
    [received] = call("receive_batch").parsed.messages
    assert (received.message.data.amount, received.message.metadata.id) == (12.5, "1")
    assert call("acknowledge", message_token=received.message_token).status_code == 200
    assert call("receive", wait_seconds=0).status_code == 202
    [retained] = call("list_retained").parsed.messages
    assert (retained.publisher, retained.message.data.amount) == ("billing", 12.5)
    trace = importlib.import_module("postern_client.api.trace.trace")
    [traced] = trace.sync(client=client, id="1").messages
    assert [each.state for each in traced.subscriptions] == ["passed"]


def test_schemathesis_finds_no_failure(site):
    site.start(settings="[subscription_defaults]\nwait_seconds = 0")
    document = httpx.get(f"{site.url}/openapi.json").json()
    document["paths"] = {
        path: item for path, item in document["paths"].items() if "invoice" in path or "/message/" not in path
    }
    # Otherwise most of the run would be spent in long polls.
    for item in document["paths"].values():
        for operation in item.values():
            operation["parameters"] = [each for each in operation["parameters"] if each.get("name") != "waitSeconds"]
    site.write("openapi.json", document)
    site.system("billing").post("subscribe").raise_for_status()
    checks = (
        "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth"
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", "openapi.json", "--url", site.url, "--checks", checks]
    command += [
        "--header",
        f"Authorization: Bearer {site.postern('token', 'billing')}",
        "--seed",
        "1",
        "--max-examples",
        "20",
    ]
    run = subprocess.run(
        [*command, "--phases", "examples,coverage,fuzzing"],
        cwd=site.folder,
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr
    assert "passed" in run.stdout
    assert "panicked" not in site.output()
