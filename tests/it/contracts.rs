use crate::support::{client::Call, *};

async fn verdicts(world: &World, message_type: &str, bodies: &[&str]) -> Vec<u16> {
    let mut statuses = Vec::new();
    for body in bodies {
        statuses.push(
            world.client("app", message_type).posting("publish").body(body.to_string()).call().await.status,
        );
    }
    statuses
}

#[tokio::test]
async fn every_form_of_reference_resolves() {
    let site = Site::new("").await;
    site.write("schemas/common/money.json", r##"{"$id": "https://example.com/money", "$ref": "#/$defs/amount", "$defs": {"amount": {"type": "number"}}}"##);
    site.write("schemas/common/deep/code.v1.json", r#"{"$id": "code.v1", "type": "string", "maxLength": 2}"#);
    let references = [
        ("file", "../common/money.json", "1"),
        ("fragment", "../common/money.json#/$defs/amount", "1"),
        ("id", "https://example.com/money", "1"),
        ("bare", "code.v1", "\"NO\""),
        ("component", "#/components/schemas/code.v1", "\"NO\""),
    ];
    for (name, reference, _) in references {
        site.write(
            &format!("schemas/team/{name}.json"),
            json!({ "$id": format!("https://example.com/types/{name}"), "$ref": reference }).to_string(),
        );
    }
    site.write("schemas/tree.json", r##"{"type": "array", "items": {"$ref": "#"}}"##);
    let world = site.start().await;
    for (name, _, good) in references {
        assert_eq!(verdicts(&world, name, &[good, "\"long\""]).await, [200, 400], "{name}");
    }
    assert_eq!(verdicts(&world, "tree", &["[[[]]]", "[[1]]"]).await, [200, 400]);
    assert_eq!(verdicts(&world, "money", &["1"]).await, [404], "shared definitions are not types");
}

#[tokio::test]
async fn drafts_and_the_openapi_dialect_mean_what_they_say() {
    let cases: [(&str, &str, &[&str], &[&str]); 9] = [
        (
            "exact",
            r#"{"multipleOf": 0.1, "maximum": 9007199254740992}"#,
            &["10.1", "9007199254740992"],
            &["10.15", "9007199254740993"],
        ),
        (
            "four",
            r#"{"$schema": "http://json-schema.org/draft-04/schema#", "id": "four", "minimum": 1, "exclusiveMinimum": true}"#,
            &["2"],
            &["1"],
        ),
        (
            "seven",
            r#"{"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"type": "string"}]}"#,
            &["[\"a\", 1]"],
            &["[1]"],
        ),
        (
            "bounds",
            r#"{"minimum": 1, "exclusiveMinimum": true, "maximum": 3, "exclusiveMaximum": false}"#,
            &["3"],
            &["1", "4"],
        ),
        (
            "nullable",
            r#"{"type": "string", "enum": ["a"], "nullable": true}"#,
            &["null", "\"a\""],
            &["\"b\""],
        ),
        (
            "wrapped",
            r##"{"nullable": true, "allOf": [{"$ref": "#/components/schemas/header.v1"}]}"##,
            &["null"],
            &["{}"],
        ),
        (
            "keywords",
            r#"{"properties": {"nullable": {"const": {"$ref": "x", "nullable": true}}}}"#,
            &[r#"{"nullable": {"$ref": "x", "nullable": true}}"#],
            &[r#"{"nullable": 1}"#],
        ),
        (
            "formats",
            r#"{"prefixItems": [{"type": "integer", "format": "int32"}, {"format": "email"}, {"format": "house-style"}]}"#,
            &[r#"[2147483647, "a@example.com", "x"]"#],
            &["[2147483648]", r#"[1, "a"]"#],
        ),
        (
            "lookahead",
            r#"{"pattern": "^(?!test)(a+)+$"}"#,
            &["\"aa\""],
            &["\"test\"", "\"aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!\""],
        ),
    ];
    let site = Site::new("").await;
    cases.iter().for_each(|(name, schema, ..)| {
        site.write(&format!("schemas/{name}.json"), format!("\u{feff}{schema}\r\n"))
    });
    let world = site.start().await;
    for (name, _, good, bad) in cases {
        assert_eq!(verdicts(&world, name, good).await, vec![200; good.len()], "{name}");
        assert_eq!(verdicts(&world, name, bad).await, vec![400; bad.len()], "{name}");
    }
}

#[tokio::test]
async fn a_broken_edit_keeps_the_last_good_set() {
    let world = World::new().await;
    world.write("schemas/late.v1.json", r#"{"type": "string"}"#);
    until("the new type loads", async || verdicts(&world, "late.v1", &["\"a\"", "1"]).await == [200, 400])
        .await;

    world.write("schemas/late.v1.json", "{\n\"type\": \"str");
    world.gateway.says("late.v1.json: is not valid JSON: it ends in the middle of a string at line 2").await;
    world.write("schemas/late.v1.json", "{\n\n\"$ref\": \"common/gone.json\"}");
    world.gateway.says("late.v1.json: line 3: the $ref").await;
    assert_eq!(verdicts(&world, "late.v1", &["\"a\"", "1"]).await, [200, 400]);

    // rbac.json reloads on its own, whatever state the schemas are in.
    world.set_systems(&[system("app", &[])]);
    until("the role is gone", async || verdicts(&world, "late.v1", &["\"a\""]).await == [403]).await;
}

#[tokio::test]
async fn a_schema_mistake_stops_the_start_and_names_the_file() {
    let site = Site::new("").await;
    let mistakes = [
        ("other/any.v1.json", "{}", "has the same name"),
        ("remote.json", r#"{"$ref": "https://example.com/schema.json"}"#, "leads to nothing"),
        ("typo.json", r#"{"properties": {"a": {"type": "strnig"}}}"#, "/properties/a/type"),
        ("twice.json", r#"{"required": ["a"], "required": []}"#, "given twice"),
        ("pointer.json", r#"{"x-subject": "data.id"}"#, "x-subject"),
        ("draft.json", r#"{"$schema": "https://example.com/house"}"#, "drafts 4 to 2020-12"),
        (
            "key.json",
            r#"{"x-ordering-key": "/orderID", "properties": {"orderId": {}}, "additionalProperties": false}"#,
            "the nearest is \"/orderId\"",
        ),
        ("whole.json", r#"{"x-id": "/a", "properties": {"a": {"type": "object"}}}"#, "never a string"),
        ("once.json", r#"{"x-deduplicate": true, "additionalProperties": false}"#, "x-id"),
        ("case.yaml", "X-Deduplicate: True", "write x-deduplicate"),
        ("joined.json", r#"{"x-orderingKey": "/a"}"#, "write x-ordering-key"),
        ("end.json", r#"{"x-sunset": "soon"}"#, "x-sunset must be a time"),
        ("twice.yaml", "type: object\ntype: string", "given twice in one object at line 2"),
        (
            "bomb.yml",
            &(0..40)
                .fold("k: &a0 [x]".to_owned(), |all, n| format!("{all}\nk{n}: &a{} [*a{n}, *a{n}]", n + 1)),
            "aliases",
        ),
    ];
    for (file, schema, cause) in mistakes {
        site.write(&format!("schemas/{file}"), schema);
        let refusal = site.refusal().await;
        assert!(refusal.contains(file) && refusal.contains(cause), "{refusal}");
        std::fs::remove_file(site.path(&format!("schemas/{file}"))).unwrap();
    }
}

#[tokio::test]
async fn files_are_read_as_people_write_them() {
    let pets = |more: &str| {
        format!(
            r##"{{{more}, "discriminator": {{"propertyName": "kind", "mapping": {{"cat": "#/components/schemas/Cat", "dog": "Dog"}}}}, "components": {{"schemas": {{
                "Cat": {{"allOf": [{{"$ref": "#/components/schemas/Pet"}}], "properties": {{"lives": {{"type": "integer"}}}}}},
                "Dog": {{"required": ["name"]}}, "Pet": {{"type": "object"}}}}}}}}"##
        )
    };
    let union =
        pets(r##""oneOf": [{"$ref": "#/components/schemas/Cat"}, {"$ref": "#/components/schemas/Dog"}]"##);
    let parent = pets(r#""required": ["kind"]"#).replace("#/components/schemas/Pet", "#");
    let (good_pets, bad_pets) = (
        [r#"{"kind": "cat", "name": "a"}"#, r#"{"kind": "dog", "name": "a"}"#],
        [r#"{"kind": "dog"}"#, r#"{"kind": "cat", "name": "a", "lives": "x"}"#, "{}"],
    );
    let yaml = "# A note\r\nproperties:\r\n  a: &big {maximum: 9007199254740992.5}\r\n  b: {<<: *big, type: integer}\r\n  on: {enum: [no, 1.0, '2']}\r\n";
    let strict_tree = r##"{"$dynamicAnchor": "node", "$ref": "tree", "required": ["n"], "$id": "https://example.com/strict",
        "$defs": {"tree": {"$id": "tree", "$dynamicAnchor": "node", "properties": {"next": {"$dynamicRef": "#node"}}}}}"##;
    let seven = r##"{"$schema": "http://json-schema.org/draft-07/schema#", "dependencies": {"a": ["b"]}, "definitions": {"s": {}},
        "properties": {"a": {"$id": "#/properties/a", "contentEncoding": "base64"}, "b": {"$ref": "#/definitions/s", "type": "null"}}}"##;
    let cases: [(&str, &str, &[&str], &[&str]); 11] = [
        (
            "plain.yaml",
            yaml,
            &[r#"{"a": 9007199254740992.4, "on": "no"}"#],
            &[r#"{"a": 9007199254740992.6}"#, r#"{"b": 9007199254740993}"#, r#"{"on": 2}"#],
        ),
        ("union.json", &union, &good_pets, &bad_pets),
        ("parent.json", &parent, &good_pets, &bad_pets),
        ("dynamic.json", strict_tree, &[r#"{"n": 1, "next": {"n": 1}}"#], &[r#"{"n": 1, "next": {}}"#]),
        ("seven.json", seven, &[r#"{"a": "e30=", "b": 1}"#], &[r#"{"a": "e30="}"#, r#"{"a": "?", "b": 1}"#]),
        (
            "four.json",
            r#"{"$schema": "http://json-schema.org/draft-04/schema", "type": "integer"}"#,
            &["1"],
            &["1.0"],
        ),
        ("all.json", r#"{"pattern": "^[^]*$"}"#, &[r#""a\nb""#], &[]),
        ("range.json", r#"{"pattern": "^[\\w-.]+$"}"#, &[r#""a-b.c""#], &[r#""a b""#]),
        ("braces.json", r#"{"pattern": "^{[a-z]{2}}$"}"#, &[r#""{ab}""#], &[r#""ab""#]),
        (
            "escapes.json",
            r#"{"patternProperties": {"^\\<a\\>$": false}}"#,
            &[r#"{"a": 1}"#],
            &[r#"{"<a>": 1}"#],
        ),
        (
            "pairs.json",
            r#"{"pattern": "^([^\\uD800-\\uDFFF]|[\\uD800-\\uDBFF][\\uDC00-\\uDFFF])!$"}"#,
            &[r#""a!""#, r#""🦀!""#],
            &[r#""ab!""#],
        ),
    ];
    let site = Site::new("").await;
    cases.iter().for_each(|(file, schema, ..)| site.write(&format!("schemas/{file}"), schema));
    let world = site.start().await;
    for (file, _, good, bad) in cases {
        let name = file.split('.').next().unwrap();
        assert_eq!(verdicts(&world, name, good).await, vec![200; good.len()], "{name}");
        assert_eq!(verdicts(&world, name, bad).await, vec![400; bad.len()], "{name}");
    }
}

#[tokio::test]
async fn a_message_without_metadata_has_its_id_where_the_schema_says_and_comes_in_arrays() {
    let site = Site::new("").await;
    site.write("schemas/order.v1.yml", "{type: object, x-id: /orderId, x-deduplicate: true}");
    let world = site.start().await;
    let client = world.client("app", "order.v1");
    client.subscribe(json!({})).await;
    world.write("orders.json", r#"[{"orderId": "O-1"}, {"orderId": 2}, {"orderId": "O-1"}]"#);
    let mut publish = postern(&world.folder);
    publish.args(["publish", "order.v1", "orders.json", "--url", &world.gateway.url]);
    let mut published =
        process::Process::spawn(publish.env("POSTERN_TOKEN", world.issuer.token("subject-app")));
    assert!(published.exit().await.success(), "{}", published.output());
    assert_eq!(client.drain().await, ["O-1", "2"]);

    world.write("orders.json", "[{},\n1]");
    let said =
        process::Process::refusal(postern(&world.folder).args(["validate", "order.v1", "orders.json"])).await;
    assert!(said.contains("line 2") && said.contains("1 of 2"), "{said}");
}
