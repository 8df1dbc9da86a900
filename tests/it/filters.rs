use crate::support::*;

fn advanced(operator: &str, key: &str, operand: Value) -> Value {
    let mut condition = json!({ "operatorType": operator, "key": key });
    if !operand.is_null() {
        let name = if operand.is_array() { "values" } else { "value" };
        condition[name] = operand;
    }
    json!({ "advancedFilters": [condition] })
}

fn in_arrays(mut filter: Value) -> Value {
    filter["enableAdvancedFilteringOnArrays"] = json!(true);
    filter
}

#[tokio::test]
async fn every_operator_selects_what_event_grid_would() {
    let site = Site::new("").await;
    site.write("schemas/any.v1.json", r#"{"x-subject": "/v"}"#);
    let world = site.start().await;
    let client = world.client("app", ANY);
    let values = [
        ("1", json!(1)),
        ("5", json!(5.0)),
        ("big", json!(9_007_199_254_740_993_u64)),
        ("true", json!(true)),
        ("abc", json!("ABC")),
        ("xyz", json!("xyz")),
        ("null", Value::Null),
        ("list", json!([5, "abc"])),
        ("empty", json!([])),
    ];
    let messages = values.iter().map(|(id, value)| json!({ "metadata": { "id": id }, "v": value }));
    client.post("publish-batch", messages.chain([note("missing")]).collect()).await.is(200);

    let v = |operator: &str, operand: Value| advanced(operator, "data.v", operand);
    let cases = [
        (v("NumberIn", json!([5, 9_007_199_254_740_992_u64])), "5"),
        (v("NumberNotIn", json!([1, 5])), "big true abc xyz null list empty missing"),
        (v("NumberLessThan", json!(5)), "1"),
        (v("NumberLessThanOrEquals", json!(5)), "1 5"),
        (v("NumberGreaterThan", json!(5)), "big"),
        (v("NumberGreaterThanOrEquals", json!(4.5)), "5 big"),
        (v("NumberInRange", json!([[0, 1], [5, 6]])), "1 5"),
        (v("NumberNotInRange", json!([[1, 1e20]])), "true abc xyz null list empty missing"),
        (v("BoolEquals", json!(true)), "true"),
        (v("StringIn", json!(["abc", "1"])), "abc"),
        (v("StringNotIn", json!(["abc"])), "1 5 big true xyz null list empty missing"),
        (v("StringContains", json!(["b", "Y"])), "abc xyz"),
        (v("StringNotContains", json!(["b"])), "xyz"),
        (v("StringBeginsWith", json!(["a", "z"])), "abc"),
        (v("StringNotBeginsWith", json!(["a"])), "xyz"),
        (v("StringEndsWith", json!(["a", "z"])), "xyz"),
        (v("StringNotEndsWith", json!(["z"])), "abc"),
        (v("IsNullOrUndefined", Value::Null), "null missing"),
        (v("IsNotNull", Value::Null), "1 5 big true abc xyz list empty"),
        (in_arrays(v("NumberIn", json!([5]))), "5 list"),
        (in_arrays(v("StringNotContains", json!(["b"]))), "xyz empty"),
        (advanced("StringEndsWith", "ID", json!(["ING"])), "missing"),
        (advanced("StringIn", "Subject", json!(["1"])), "1"),
        (json!({ "includedEventTypes": [ANY], "subjectBeginsWith": "a", "subjectEndsWith": "c" }), "abc"),
        (json!({ "subjectBeginsWith": "a", "isSubjectCaseSensitive": true }), ""),
        (
            json!({
                "subjectEndsWith": "z",
                "advancedFilters": [{ "operatorType": "StringIn", "key": "source", "values": ["/other"] }],
            }),
            "",
        ),
    ];
    for (index, (filter, expected)) in cases.into_iter().enumerate() {
        let subscriber = client.with(&format!("subscription=f{index}"));
        assert_eq!(
            subscriber.subscribe(json!({ "startFrom": "earliest", "filter": filter })).await["filter"],
            filter
        );
        assert_eq!(subscriber.drain().await.join(" "), expected, "{filter}");
    }
}

#[tokio::test]
async fn a_bad_filter_is_refused_with_the_nearest_valid_key() {
    let world = World::new().await;
    let client = world.client("app", INVOICE);
    let mistakes = [
        (advanced("NumberIn", "data.amount", json!([1])), "the nearest is \"data.data.amount\""),
        (advanced("NumberIn", "data.data.Amuont", json!([1])), "the nearest is \"data.data.amount\""),
        (
            advanced("StringIn", "data.metadata.sorce", json!(["a"])),
            "the nearest is \"data.metadata.source\"",
        ),
        (
            advanced("StringIn", "data.data.currency.code", json!(["a"])),
            "the nearest is \"data.data.currency\"",
        ),
        (advanced("StringIn", "subjet", json!(["a"])), "the nearest is \"subject\""),
        (advanced("NumberIs", "id", json!([1])), "NumberIs"),
        (advanced("NumberIn", "id", json!(["1"])), "numbers"),
        (advanced("NumberInRange", "id", json!([[2, 1]])), "[low, high]"),
        (advanced("StringIn", "id", json!(vec!["a"; 26])), "25 values"),
        (advanced("StringIn", "id", json!(["a".repeat(513)])), "512"),
        (json!({ "includedEventTypes": [CUSTOMER] }), "includedEventTypes"),
        (json!({ "subjectStartsWith": "a" }), "subjectStartsWith"),
    ];
    for (filter, cause) in mistakes {
        client.post("subscribe", json!({ "filter": filter })).await.refuses(400, "invalid_request", cause);
    }
    client.subscribe(json!({ "filter": advanced("NumberGreaterThan", "data.data.amount", json!(10)) })).await;
}

#[tokio::test]
async fn a_new_filter_leaves_the_backlog_as_it_was() {
    let mut world = World::new().await;
    let starting_with =
        |prefix: &str| json!({ "filter": advanced("StringBeginsWith", "id", json!([prefix])) });
    let client = world.subscriber(starting_with("a")).await;
    client.publish_notes(["a1", "b1"]).await;
    client.subscribe(starting_with("b")).await;
    client.publish_notes(["a2", "b2"]).await;
    client.subscribe(json!({ "filter": null })).await;
    client.publish_notes(["a3", "b3"]).await;
    world.crash_and_restart().await;
    assert_eq!(client.drain().await, ["a1", "b2", "a3", "b3"]);
}

#[tokio::test]
async fn a_rare_match_is_found_behind_many_rounds_of_misses() {
    let world = World::new().await;
    let client = world.subscriber(json!({ "filter": advanced("StringIn", "id", json!(["rare"])) })).await;
    client.publish_notes(0..25_000).await;
    client.publish(note("rare")).await;
    assert_eq!(client.receive().await.id, "rare");
    assert_eq!(client.status().await["backlog"], 0);
}
