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
    world.gateway.says("late.v1.json: is not valid JSON: EOF while parsing a string at line 2").await;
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
    ];
    for (file, schema, cause) in mistakes {
        site.write(&format!("schemas/{file}"), schema);
        let refusal = site.refusal().await;
        assert!(refusal.contains(file) && refusal.contains(cause), "{refusal}");
        std::fs::remove_file(site.path(&format!("schemas/{file}"))).unwrap();
    }
}
