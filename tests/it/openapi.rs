use std::{fs, path::Path};

use crate::support::{
    client::{Call, http},
    *,
};

fn references(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Object(members) => {
            found.extend(members.get("$ref").and_then(Value::as_str).map(Into::into));
            members.values().for_each(|member| references(member, found));
        }
        Value::Array(elements) => elements.iter().for_each(|element| references(element, found)),
        _ => {}
    }
}

#[track_caller]
fn assert_references_resolve(document: &Value) {
    let mut found = Vec::new();
    references(document, &mut found);
    assert!(found.len() > 20);
    found.retain(|reference| {
        reference.strip_prefix('#').and_then(|pointer| document.pointer(pointer)).is_none()
    });
    assert_eq!(found, [""; 0]);
}

/// `UPDATE_OPENAPI=1 cargo test` rewrites the committed document.
#[tokio::test]
async fn the_committed_document_is_what_the_samples_give() {
    let site = Site::new("public_contracts = true").await;
    fs::remove_file(site.path("schemas/any.v1.json")).unwrap();
    let world = site.start().await;
    let document = http().get(format!("{}/openapi.json", world.gateway.url)).call().await.is(200).json();
    assert_references_resolve(&document);
    let publish = &document["paths"]["/message/invoice.booked.v1/publish"]["post"];
    assert_eq!(publish["operationId"], "publishInvoiceBookedV1");
    assert_eq!(
        publish["requestBody"]["content"]["application/json"]["schema"]["$ref"],
        "#/components/schemas/InvoiceBookedV1"
    );

    let committed = Path::new(env!("CARGO_MANIFEST_DIR")).join("openapi/openapi.json");
    if std::env::var_os("UPDATE_OPENAPI").is_some() {
        fs::write(&committed, format!("{document:#}\n")).unwrap();
    }
    let committed: Value = serde_json::from_str(&fs::read_to_string(committed).unwrap()).unwrap();
    assert!(committed == document, "openapi/openapi.json is stale; run UPDATE_OPENAPI=1 cargo test");
}

#[tokio::test]
async fn under_serve_the_document_is_cut_to_the_callers_roles() {
    let site = Site::new("public_url = \"https://postern.example.com\"").await;
    site.write(
        "schemas/filter.json",
        r##"{"$defs": {"node": {"items": {"$ref": "#/$defs/node"}}}, "$ref": "#/$defs/node"}"##,
    );
    site.set_systems(&[system("app", &["publish_invoice.*", "subscribe_filter"])]);
    let world = site.start().await;
    http().get(format!("{}/openapi.json", world.gateway.url)).call().await.is(401);
    let answer = world.client("app", ANY).get("/openapi.json").await.is(200);
    let document = answer.json();
    assert_references_resolve(&document);
    assert_eq!(document["servers"][0]["url"], "https://postern.example.com");
    assert!(answer.text.contains("publishBatchInvoiceBookedV1") && answer.text.contains("receiveFilter_2"));
    assert!(!answer.text.contains("receiveInvoiceBookedV1") && !answer.text.contains("CustomerOnboarded"));
}

#[tokio::test]
async fn swagger_ui_comes_from_the_binary() {
    let world = World::new().await;
    let get =
        async |path: &str| http().get(format!("{}/{path}", world.gateway.url)).call().await.is(200).text;
    let page = get("docs/").await;
    let links: Vec<_> = page.split('"').filter(|text| text.starts_with("docs/")).collect();
    assert_eq!((links.len(), page.contains("//")), (4, false));
    for link in links {
        assert!(!get(link).await.is_empty());
    }
}
