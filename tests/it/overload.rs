use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::*;

async fn open(world: &World, system: &str, request_line: &str, rest: &str) -> TcpStream {
    let token = world.issuer.token(&format!("subject-{system}"));
    let mut socket = TcpStream::connect(world.gateway.address()).await.unwrap();
    socket
        .write_all(format!("{request_line} HTTP/1.1\r\nauthorization: Bearer {token}\r\n{rest}").as_bytes())
        .await
        .unwrap();
    socket
}

async fn refused(call: impl AsyncFn() -> Answer, setting: &str) {
    let answer =
        eventually("the call is refused", async || Some(call().await).filter(|answer| answer.status == 429))
            .await;
    assert!(answer.header("retry-after") == "1" && answer.text.contains(setting), "{answer:?}");
}

#[tokio::test]
async fn one_systems_rate_limit_leaves_the_others_alone() {
    let world = World::with("[limits]\nrequests_per_second = 1").await;
    refused(async || world.client("app", ANY).post("publish", note(1)).await, "limits.requests_per_second")
        .await;
    world.client("system1", ANY).publish(note(2)).await;
}

#[tokio::test]
async fn one_system_cannot_take_every_place_to_wait() {
    let world = World::with("[limits]\nparked_receives = 4").await;
    let greedy = world.subscriber(json!({})).await;
    let other = world.client("system1", ANY);
    other.subscribe(json!({})).await;
    let poll = format!("GET /message/{ANY}/receive");
    let parked = [open(&world, "app", &poll, "\r\n").await, open(&world, "app", &poll, "\r\n").await];
    refused(async || greedy.get("receive?waitSeconds=1").await, "limits.parked_receives").await;
    greedy.get("receive?waitSeconds=0").await.is(202);
    other.get("receive?waitSeconds=1").await.is(202);
    drop(parked);
    until("the places are free", async || greedy.get("receive?waitSeconds=1").await.status == 202).await;
}

#[tokio::test]
async fn bodies_in_progress_share_a_budget() {
    let world = World::with("[limits]\nmessage_bytes = 1000\nbatch_bytes = 1000\npending_bytes = 2000").await;
    let message = || json!("x".repeat(200));
    let stalled = open(
        &world,
        "app",
        &format!("POST /message/{ANY}/publish"),
        &format!("content-length: 1000\r\n\r\n{}", " ".repeat(999)),
    )
    .await;
    refused(async || world.client("app", ANY).post("publish", message()).await, "limits.pending_bytes").await;
    world.client("system1", ANY).publish(message()).await;
    drop(stalled);
    until("the memory is free", async || {
        world.client("app", ANY).post("publish", message()).await.status == 200
    })
    .await;
}

#[tokio::test]
async fn connections_past_the_cap_are_told_so() {
    let world = World::with("[limits]\nconnections = 2").await;
    let client = world.client("app", ANY);
    let idle = [
        open(&world, "app", "GET /api/health", "\r\n").await,
        open(&world, "app", "GET /api/health", "\r\n").await,
    ];
    refused(async || client.get("/api/health").await, "limits.connections").await;
    drop(idle);
    until("there is room", async || client.get("/api/health").await.status == 200).await;
}

#[tokio::test]
async fn a_client_that_stops_reading_holds_neither_memory_nor_its_connection() {
    let world = World::with("[limits]\nbody_seconds = 4\npending_bytes = 33554432").await;
    let client = world.subscriber(json!({})).await;
    for _ in 0..17 {
        client.publish(json!("x".repeat(1_000_000))).await;
    }
    let mut stalled = open(&world, "app", &format!("GET /message/{ANY}/receive-batch"), "\r\n").await;
    stalled.peek(&mut [0]).await.unwrap();
    client.get("receive?waitSeconds=0").await.refuses(429, "overloaded", "limits.pending_bytes");

    let last = eventually("the stalled answer is given up", async || {
        Some(client.get("receive").await).filter(|answer| answer.status == 200)
    })
    .await;
    assert_eq!(last.received().delivery_count, 1);
    let mut partial = Vec::new();
    _ = stalled.read_to_end(&mut partial).await;
    assert!(partial.len() < 16_000_000);
}

#[tokio::test]
async fn a_listing_that_is_not_read_counts_against_its_own_system() {
    let world = World::with("[limits]\npending_bytes = 33554432").await;
    let client = world.subscriber(json!({})).await;
    for _ in 0..12 {
        client.publish(json!("x".repeat(1_000_000))).await;
    }
    let stalled = open(&world, "app", &format!("GET /message/{ANY}/retained"), "\r\n").await;
    stalled.peek(&mut [0]).await.unwrap();
    client.get("retained").await.refuses(429, "overloaded", "limits.pending_bytes");
    world.client("system1", ANY).get("retained?limit=2").await.is(200);
    drop(stalled);
    until("the memory is free", async || client.get("retained").await.status == 200).await;
}
