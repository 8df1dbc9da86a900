//! `postern schema check`, and the same judgement on a live reload.

use crate::support::*;

fn object(properties: Value, required: &[&str]) -> Value {
    json!({ "type": "object", "properties": properties, "required": required })
}

/// The exit code, and each finding's path and verdict.
fn check(old: &[(&str, Value)], new: &[(&str, Value)]) -> (i32, Vec<String>) {
    let folder = folder();
    for (side, files) in [("old", old), ("new", new)] {
        std::fs::create_dir_all(folder.path().join(side).join("common")).unwrap();
        for (name, schema) in files {
            std::fs::write(folder.path().join(side).join(name), schema.to_string()).unwrap();
        }
    }
    let output = postern(&folder).args(["schema", "check", "old", "new", "--json"]).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let findings = report["findings"].as_array().unwrap().iter();
    let describe = |each: &Value| format!("{} {}", each["path"], each["breaks"]).replace('"', "");
    (output.status.code().unwrap(), findings.map(describe).collect())
}

#[test]
fn each_kind_of_change_gets_its_verdict() {
    let text = json!({ "type": "string" });
    let number = json!({ "type": "number" });
    let with = |a: Value| object(json!({ "a": a }), &["a"]);
    let cases = [
        (with(text.clone()), object(json!({ "a": text, "b": text }), &["a"]), None),
        (with(text.clone()), with(json!({ "type": "string", "description": "More words." })), None),
        (with(text.clone()), object(json!({ "a": text, "b": text }), &["a", "b"]), Some("/b publishers")),
        (with(text.clone()), object(json!({}), &[]), Some("/a subscribers")),
        (with(text.clone()), object(json!({ "a": text }), &[]), Some("/a subscribers")),
        (with(text.clone()), with(number.clone()), Some("/a both")),
        (with(number), with(json!({ "type": "integer" })), Some("/a publishers")),
        (with(json!({ "enum": [1] })), with(json!({ "enum": [1, 2] })), Some("/a subscribers")),
        (with(json!({ "maxLength": 9 })), with(json!({ "maxLength": 5 })), Some("/a publishers")),
        (with(json!({ "minimum": 9 })), with(json!({ "minimum": 5 })), Some("/a subscribers")),
        (with(json!({ "pattern": "^a" })), with(json!({ "pattern": "^[ab]" })), Some("/a cannotTell")),
        (with(json!({ "oneOf": [text] })), with(json!({ "oneOf": [text, {}] })), Some("/a cannotTell")),
    ];
    for (old, new, finding) in cases {
        let expected = (finding.map_or(0, |_| 1), finding.into_iter().map(String::from).collect());
        assert_eq!(check(&[("t.json", old.clone())], &[("t.json", new.clone())]), expected, "{old} to {new}");
    }
}

#[test]
fn references_are_followed() {
    let referring = ("t.json", object(json!({ "a": { "$ref": "common/a.json" } }), &[]));
    let shared = |kind: &str| [referring.clone(), ("common/a.json", json!({ "type": kind }))];
    assert_eq!(check(&shared("string"), &shared("number")), (1, vec!["/a both".into()]));
    let inline = [("t.json", object(json!({ "a": { "type": "string" } }), &[]))];
    assert_eq!(check(&inline, &shared("string")), (0, vec![]));
    let recursive = [("t.json", object(json!({ "next": { "$ref": "#" } }), &[]))];
    assert_eq!(check(&recursive, &recursive), (0, vec![]));
    assert_eq!(check(&inline, &[("other.json", json!({}))]), (1, vec![" both".into()]));
}

#[tokio::test]
async fn pointed_at_a_gateway_it_names_subscribers_and_tries_retained_messages() {
    let world = World::new().await;
    let app = world.subscriber(json!({})).await;
    app.publish(note("lacking")).await;
    app.publish(json!({ "a": 1 })).await;
    world.write("old/any.v1.json", "{}");
    world.write("new/any.v1.json", r#"{"required": ["a"]}"#);
    let mut command = postern(&world.folder);
    command.args(["schema", "check", "old", "new", "--url", &world.gateway.url]);
    let said =
        process::Process::refusal(command.env("POSTERN_TOKEN", world.issuer.token("subject-root"))).await;
    for part in ["/a: it is now required (breaks publishers)", "app/default", "1 of 2", "such as lacking"] {
        assert!(said.contains(part), "{said}");
    }
}

#[tokio::test]
async fn a_breaking_reload_is_refused_unless_the_operator_allows_it() {
    for is_allowed in [false, true] {
        let world = World::with(&format!("allow_breaking_reloads = {is_allowed}")).await;
        world.write("schemas/any.v1.json", r#"{"required": ["a"]}"#);
        world.gateway.says(if is_allowed { "reloaded schemas" } else { "it is now required" }).await;
        world.client("app", ANY).post("publish", json!({})).await.is(if is_allowed { 400 } else { 200 });
    }
}
