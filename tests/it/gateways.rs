use futures_util::future::join_all;

use crate::support::{process::Process, *};

#[tokio::test]
async fn gateways_start_together_and_any_of_them_serves_any_call() {
    let site = Site::new("[[subscriptions]]\nsystem = \"app\"\ntype = \"any.v1\"").await;
    let mut gateways = join_all((0..3).map(|_| site.gateway())).await;
    let [a, b, c] = [0, 1, 2].map(|index| site.client_of(&gateways[index], "app", ANY));

    let parked = a.park().await;
    b.publish(note(1)).await;
    let message = parked.await.unwrap().received();
    let parked = b.park().await;
    c.settle("release", &message).await.is(200);
    let again = parked.await.unwrap().received();
    a.settle("acknowledge", &message).await.refuses(400, "lock_lost", "delivered again");
    c.acknowledge(&again).await;
    a.acknowledge(&again).await;

    for id in 2..30 {
        [&a, &b][id % 2].publish(note(id)).await;
        assert_eq!(
            c.drain().await,
            [id.to_string()],
            "a receive that does not wait sees every accepted message"
        );
    }
    a.subscribe(json!({ "paused": true })).await;
    a.publish(note("held back")).await;
    assert!(b.is_empty().await);
    let parked = c.park().await;
    b.post("unsubscribe", json!({})).await.is(201);
    parked.await.unwrap().is(404);
    a.get("receive?waitSeconds=0").await.is(404);
    c.subscribe(json!({})).await;
    assert!(a.is_empty().await);
    join_all(gateways.iter_mut().map(Process::stop)).await;
}

#[tokio::test]
async fn a_gateway_that_fell_behind_a_snapshot_catches_up() {
    let world = World::new().await;
    let second_gateway = world.site.gateway().await;
    let busy = world.subscriber(json!({})).await;
    let idle = world.client_of(&second_gateway, "app", ANY);
    busy.publish_notes(0..302).await;
    let first = idle.receive().await;
    second_gateway.signal("STOP");
    for _ in 0..300 {
        busy.receive().await;
    }
    second_gateway.signal("CONT");
    assert_eq!(idle.drain().await, ["301"]);
    idle.acknowledge(&first).await;
    assert_eq!(busy.status().await["locked"], 300);
}

#[tokio::test]
async fn retention_goes_on_when_a_gateway_dies() {
    let mut world = World::with("sweep_seconds = 1\n[topics.messages]\nretention_seconds = 1").await;
    let survivor = world.site.gateway().await;
    world.subscriber(json!({})).await.publish_notes(0..10).await;
    world.gateway.kill();
    until("the log is empty", async || world.database.number("SELECT count(*) FROM postern.log").await == 0)
        .await;
    assert_eq!(world.client_of(&survivor, "app", ANY).dead_letters().await.len(), 10);
}

#[tokio::test]
async fn a_gateway_announces_its_commits_once_another_has_joined() {
    let world = World::new().await;
    let client = world.client("app", ANY);
    let _second_gateway = world.site.gateway().await;
    let mut listener = sqlx::postgres::PgListener::connect(&world.database.url).await.unwrap();
    listener.listen("postern").await.unwrap();
    // Heartbeats alone would take five minutes to announce as many.
    let mut announced = 0;
    until("a hundred commits were announced", async || {
        client.publish(note(announced)).await;
        while !listener.recv().await.unwrap().payload().contains(r#""heads":{""#) {}
        announced += 1;
        announced == 100
    })
    .await;
}
