//! On tokio's simulated clock, so the times are exact.

use std::time::Duration;

use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::{Instant, sleep},
};

use super::Groups;

type Writer = mpsc::UnboundedSender<oneshot::Sender<()>>;

const MILLISECOND: Duration = Duration::from_millis(1);
const COMMIT: Duration = Duration::from_millis(8);

fn start_writer() -> Writer {
    let (writer, queue) = mpsc::unbounded_channel::<oneshot::Sender<()>>();
    let mut groups = Groups::new(queue);
    tokio::spawn(async move {
        loop {
            groups.ready().await;
            let group = groups.take().await;
            sleep(COMMIT).await;
            groups.answered(group.len());
            for reply in group {
                reply.send(()).unwrap();
            }
        }
    });
    writer
}

/// How long the answer took.
async fn call(writer: Writer) -> Duration {
    let (started, (reply, answer)) = (Instant::now(), oneshot::channel());
    writer.send(reply).unwrap();
    answer.await.unwrap();
    started.elapsed()
}

/// The mean time of a call, for callers who each call again a millisecond after an answer.
async fn calling_in_a_loop(callers: u32) -> Duration {
    let (writer, mut loops) = (start_writer(), JoinSet::new());
    for caller in 0..callers {
        let writer = writer.clone();
        loops.spawn(async move {
            sleep(caller * MILLISECOND).await;
            let mut total = Duration::ZERO;
            for _ in 0..100 {
                total += call(writer.clone()).await;
                sleep(MILLISECOND).await;
            }
            total / 100
        });
    }
    loops.join_all().await.iter().sum::<Duration>() / callers
}

#[tokio::test(start_paused = true)]
async fn a_lone_caller_waits_only_for_its_commit() {
    assert_eq!(calling_in_a_loop(1).await, COMMIT);
}

#[tokio::test(start_paused = true)]
async fn callers_who_come_straight_back_wait_for_one_commit_rather_than_two() {
    let mean = calling_in_a_loop(16).await;
    assert!(mean < COMMIT + MILLISECOND, "{mean:?}");
}

#[tokio::test(start_paused = true)]
async fn callers_who_never_come_back_are_seldom_waited_for() {
    let (writer, mut calls) = (start_writer(), JoinSet::new());
    for _ in 0..4000 {
        calls.spawn(call(writer.clone()));
        sleep(MILLISECOND).await;
    }
    let delayed = calls.join_all().await.into_iter().filter(|took| *took > 2 * COMMIT).count();
    assert!(delayed < 40, "{delayed} calls took more than two commits");
}
