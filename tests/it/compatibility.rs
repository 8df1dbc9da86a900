//! `postern schema check`, and the same judgement on a live reload.

use crate::support::*;

fn object(properties: Value, required: &[&str]) -> Value {
    json!({ "type": "object", "properties": properties, "required": required })
}

/// The exit code, and the findings.
fn report(old: &[(&str, Value)], new: &[(&str, Value)]) -> (i32, Vec<Value>) {
    let folder = folder();
    for (side, files) in [("old", old), ("new", new)] {
        std::fs::create_dir_all(folder.path().join(side).join("common")).unwrap();
        for (name, schema) in files {
            std::fs::write(folder.path().join(side).join(name), schema.to_string()).unwrap();
        }
    }
    let output = postern(&folder).args(["schema", "check", "old", "new", "--json"]).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    (output.status.code().unwrap(), report["findings"].as_array().unwrap().clone())
}

/// The exit code, and each finding's path and verdict.
fn check(old: &[(&str, Value)], new: &[(&str, Value)]) -> (i32, Vec<String>) {
    let (code, findings) = report(old, new);
    (
        code,
        findings.iter().map(|each| format!("{} {}", each["path"], each["breaks"]).replace('"', "")).collect(),
    )
}

/// A schema, and the same with a value at a pointer.
fn edited(schema: Value, pointer: &str, value: Value) -> [[(&'static str, Value); 1]; 2] {
    let mut new = schema.clone();
    let place = pointer.split('/').skip(1).fold(&mut new, |inner, step| match step.parse::<usize>() {
        Ok(index) => &mut inner[index],
        Err(_) => &mut inner[step],
    });
    *place = value;
    [schema, new].map(|schema| [("t.json", schema)])
}

#[test]
fn a_break_is_found_wherever_it_hides_and_comes_with_a_message_that_proves_it() {
    let (text, short, needs_n) = (json!({ "type": "string" }), json!({ "maxLength": 1 }), json!(["n"]));
    let behind = |reference: Value, definition: Value| {
        edited(
            json!({ "properties": { "a": reference }, "$defs": { "b": definition } }),
            "/$defs/b/required",
            needs_n.clone(),
        )
    };
    let declaring = json!({ "properties": { "a": text } });
    let cases = [
        (behind(json!({ "$ref": "#box" }), json!({ "$anchor": "box" })), "/a/n"),
        (
            behind(json!({ "$ref": "https://example.com/b" }), json!({ "$id": "https://example.com/b" })),
            "/a/n",
        ),
        (behind(json!({ "$dynamicRef": "#box" }), json!({ "$dynamicAnchor": "box" })), "/a/n"),
        (edited(json!({ "additionalProperties": text }), "/properties/n/type", json!("integer")), "/n"),
        (
            edited(json!({ "patternProperties": { "^n": text } }), "/properties/n/type", json!("integer")),
            "/n",
        ),
        (edited(json!({ "unevaluatedProperties": text }), "/properties/n/type", json!("integer")), "/n"),
        (edited(json!({ "allOf": [declaring, {}] }), "/allOf/1/properties/a", short.clone()), "/a"),
        (edited(json!({ "anyOf": [declaring] }), "/properties/a", short.clone()), "/a"),
        (edited(json!({ "$ref": "#/$defs/d", "$defs": { "d": declaring } }), "/properties/a", short), "/a"),
        (
            edited(
                json!({ "$schema": "http://json-schema.org/draft-04/schema#", "properties": { "a": { "const": "x" } } }),
                "/$schema",
                json!("http://json-schema.org/draft-07/schema#"),
            ),
            "/a",
        ),
    ];
    for ([old, new], path) in cases {
        let (code, findings) = report(&old, &new);
        let found = findings.iter().find(|each| each["path"] == path && each["breaks"] != "subscribers");
        let example = &found.unwrap_or_else(|| panic!("{new:?}: {findings:?}"))["example"];
        let verdicts = [&old, &new].map(|[(_, schema)]| jsonschema::is_valid(schema, example));
        assert_eq!((code, verdicts), (1, [true, false]), "{new:?}: {example}");
    }
}

#[test]
fn what_is_harmless_passes() {
    let (text, number) = (json!({ "type": "string" }), json!({ "type": "number" }));
    let [a, b] = ["a", "b"].map(|key| object(json!({ key: text }), &[key]));
    let tagged = |kind: &str, key: &str| {
        let mut branch = object(json!({ "kind": { "const": kind }, key: text }), &["kind"]);
        branch["additionalProperties"] = false.into();
        branch
    };
    let pets = json!({ "oneOf": [tagged("cat", "lives"), tagged("dog", "name")] });
    let tree = object(json!({ "children": { "type": "array", "items": { "$ref": "#" } } }), &[]);
    let pair = |old: Value, new: Value| [old, new].map(|schema| [("t.json", schema)]);
    let cases = [
        pair(json!({ "allOf": [a, b] }), json!({ "allOf": [b, a] })),
        pair(object(json!({ "a": text, "b": text }), &["a", "b"]), json!({ "allOf": [a, { "allOf": [b] }] })),
        pair(json!({ "oneOf": [a, number] }), json!({ "oneOf": [number, a] })),
        pair(json!({ "anyOf": [text, { "type": "null" }] }), json!({ "type": ["string", "null"] })),
        pair(json!({ "type": "string", "nullable": true }), json!({ "anyOf": [text, { "type": "null" }] })),
        edited(pets, "/oneOf/0/properties/name", number.clone()),
        edited(json!({ "prefixItems": [a], "items": false }), "/prefixItems/0/properties/b", number.clone()),
        edited(tree, "/properties/weight", number),
        edited(a.clone(), "/house-rule", json!(2)),
        edited(a.clone(), "/properties/a/$id", json!("https://example.com/a")),
        edited(a.clone(), "/x-ordering-key", json!("/a")),
        edited(a, "/x-sunset", json!("2090-01-01T00:00:00Z")),
    ];
    for [old, new] in cases {
        assert_eq!(report(&old, &new), (0, vec![]), "{old:?} to {new:?}");
    }
}

#[test]
fn annotations_are_promises_and_a_raised_revision_lets_breaks_pass() {
    let ordered = json!({ "x-ordering-key": "/a", "x-deduplicate": true, "x-revision": 2 });
    for (keyword, value) in
        [("/x-ordering-key", json!("/b")), ("/x-deduplicate", json!(false)), ("/x-revision", json!(1))]
    {
        let [old, new] = edited(ordered.clone(), keyword, value);
        assert_eq!(check(&old, &new).0, 1, "{keyword}");
    }
    let (code, findings) = report(&[("t.json", ordered)], &[("t.json", json!({ "x-revision": 3 }))]);
    assert_eq!((code, findings.len(), &findings[0]["reviewed"]), (0, 2, &json!(true)));
    for (sunset, code) in [("2020-01-01T00:00:00Z", 0), ("2090-01-01T00:00:00Z", 1)] {
        assert_eq!(check(&[("t.json", json!({ "x-sunset": sunset }))], &[]).0, code);
    }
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
        (with(json!({ "pattern": "^a" })), with(json!({ "pattern": "^[ab]" })), Some("/a subscribers")),
        (with(json!({ "oneOf": [text] })), with(json!({ "oneOf": [text, {}] })), Some("/a both")),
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
    world.client("system1", "any.*").subscribe(json!({})).await;
    app.publish(note("lacking")).await;
    app.publish(json!({ "a": 1 })).await;
    world.write("old/any.v1.json", "{}");
    world.write("new/any.v1.json", r#"{"required": ["a"]}"#);
    let mut command = postern(&world.folder);
    command.args(["schema", "check", "old", "new", "--url", &world.gateway.url]);
    let said =
        process::Process::refusal(command.env("POSTERN_TOKEN", world.issuer.token("subject-root"))).await;
    for part in [
        "/a: it is now required (breaks publishers)",
        "app/default, system1/default",
        "1 of 2",
        "such as lacking",
    ] {
        assert!(said.contains(part), "{said}");
    }
}

#[tokio::test]
async fn a_personal_property_that_is_withheld_from_the_check_is_not_missed() {
    let site = Site::new("").await;
    let mut schema = object(json!({ "name": { "type": "string", "x-personal": true } }), &["name"]);
    site.write("schemas/any.v1.json", schema.to_string());
    site.write("old/any.v1.json", schema.to_string());
    schema["properties"]["more"] = json!({});
    site.write("new/any.v1.json", schema.to_string());
    let world = site.start().await;
    world.client("app", ANY).publish(json!({ "name": "secret" })).await;
    let mut command = postern(&world.folder);
    command.args(["schema", "check", "old", "new", "--url", &world.gateway.url]);
    let output = command.env("POSTERN_TOKEN", world.issuer.token("subject-root")).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && said.contains("0 of 1 retained"), "{said}");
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

#[test]
fn a_recursive_tagged_union_may_gain_an_optional_property_and_nothing_stricter() {
    let union = json!({ "oneOf": [{ "$ref": "#/$defs/Leaf" }, { "$ref": "#/$defs/All" }] });
    let mut schema = object(json!({ "tree": union }), &["tree"]);
    schema["$defs"] = json!({
        "Leaf": object(json!({ "op": { "const": "leaf" }, "value": { "type": "integer" } }), &["op", "value"]),
        "All": object(json!({ "op": { "const": "all" }, "parts": { "type": "array", "items": union } }), &["op", "parts"]),
    });
    let optional = json!({ "anyOf": [{ "type": "string" }, { "type": "null" }] });
    let [old, new] = edited(schema.clone(), "/$defs/Leaf/properties/note", optional);
    assert_eq!(check(&old, &new), (0, vec![]));
    let [old, new] = edited(schema, "/$defs/Leaf/properties/value/minimum", json!(0));
    assert_eq!(check(&old, &new), (1, vec!["/tree/value publishers".into()]));
}

#[test]
fn a_sunset_that_has_already_passed_is_a_break() {
    let [old, new] = edited(json!({}), "/x-sunset", json!("2020-01-01T00:00:00Z"));
    assert_eq!(check(&old, &new), (1, vec![" both".into()]));
}
