import json
import subprocess

import httpx
from openapi_spec_validator import OpenAPIV2SpecValidator

from conftest import HERE, INVOICE


def test_the_asyncapi_parser_accepts_the_document(site):
    site.start()
    document = httpx.get(f"{site.url}/asyncapi.json").text
    done = subprocess.run(["node", HERE / "asyncapi.mjs"], input=document, capture_output=True, text=True, check=True)
    parsed = json.loads(done.stdout)
    assert parsed["errors"] == []
    assert {"publishInvoiceBookedV1", "receiveInvoiceBookedV1"} <= set(parsed["operations"])


def test_the_connector_is_openapi_2_with_both_triggers(site):
    site.start()
    connector = httpx.get(f"{site.url}/connector.json").json()
    OpenAPIV2SpecValidator(connector).validate()
    webhook = f"/message/{INVOICE}/webhook"
    assert connector["paths"][f"/message/{INVOICE}/receive"]["get"]["x-ms-trigger"] == "single"
    assert connector["paths"][webhook]["post"]["x-ms-trigger"] == "single"

    billing = site.system("billing")
    registered = billing.post(
        f"{site.url}{webhook}?subscription=flow", json={"push": {"url": f"{site.url}/api/health"}}
    )
    assert registered.status_code == 201
    assert billing.delete(registered.headers["location"]).status_code == 200
