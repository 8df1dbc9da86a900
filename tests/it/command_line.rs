//! The commands that talk to a gateway, beside a `dev` and with no flags.

use std::process::Stdio;

use crate::support::{dev::Dev, process::Process, *};

#[tokio::test]
async fn a_long_array_on_one_line_is_published_once_under_a_key() {
    let dev = Dev::start().await;
    dev.write_lines(&[(0..2500).map(|id| invoice(&id.to_string())).collect()]);
    dev.run("subscribe TYPE", 0);
    for _ in 0..2 {
        assert_eq!(dev.run("publish TYPE input --idempotency-key import", 0), "Published 2500 messages.\n");
    }
    assert_eq!(dev.json("subscriptions")[0]["backlog"], 2500);
}

#[tokio::test]
async fn json_lines_go_in_and_come_out() {
    let dev = Dev::start().await;
    let lines = dev.write_lines(&(0..1500).map(|id| invoice(&id.to_string())).collect::<Vec<_>>());
    dev.run("subscribe TYPE", 0);
    for _ in 0..2 {
        assert_eq!(dev.run("publish TYPE input --idempotency-key import", 0), "Published 1500 messages.\n");
    }
    assert_eq!(dev.json("subscriptions")[0]["backlog"], 1500);
    let follower = Process::spawn(&mut dev.command("receive TYPE --follow"));
    until("all are printed", async || follower.output() == lines).await;
    until("all are acknowledged", async || dev.json("subscriptions")[0]["locked"] == 0).await;
    drop(follower);

    dev.run("unsubscribe TYPE", 0);
    dev.run("subscribe TYPE", 0);
    dev.run("receive TYPE --wait 0", 6);
    assert_eq!(dev.json("seek TYPE earliest")["backlog"], 1500);
    assert_eq!(dev.json("receive TYPE")["message"], invoice("0"));
    assert!(dev.run("trace INV-0", 0).contains("passed"));
    assert!(dev.run("trace 1", 0).contains("waiting"));
    dev.run("trace nothing", 6);
}

#[tokio::test]
async fn what_could_not_be_written_is_not_acknowledged_and_can_be_redriven() {
    let dev = Dev::start().await;
    dev.write_lines(&[invoice("1")]);
    dev.run("subscribe TYPE --lock-seconds 1 --max-delivery-count 1", 0);
    let input = std::fs::File::open(dev.folder.path().join("input")).unwrap();
    assert_eq!(dev.command("publish TYPE").stdin(input).output().unwrap().stdout, b"Published 1.\n");
    let (_, closed) = std::io::pipe().map(|(reader, writer)| (drop(reader), writer)).unwrap();
    assert!(!dev.command("receive TYPE").stdout(closed).stderr(Stdio::null()).status().unwrap().success());

    until("it is a dead letter", async || {
        dev.run("deadletters list TYPE", 0).contains("too_many_deliveries")
    })
    .await;
    assert_eq!(dev.json("deadletters export TYPE")["message"], invoice("1"));
    assert!(dev.run("deadletters discard TYPE 999999", 6).starts_with("0 discarded.\n"));
    assert_eq!(dev.run("deadletters redrive TYPE --all", 0), "1 redriven.\n");
    assert_eq!(dev.json("receive TYPE")["id"], "1");
}

#[tokio::test]
async fn each_kind_of_failure_has_its_exit_code_and_cause() {
    let mut dev = Dev::start().await;
    let mut bad = invoice("2");
    bad["data"]["amount"] = "12".into();
    dev.write_lines(&[invoice("1"), bad]);
    assert!(dev.run("validate TYPE input", 1).contains("line 2: /data/amount"));
    assert!(dev.run("publish TYPE input", 1).contains("line 2: /data/amount"));
    assert!(dev.run("trace 2", 0).contains("was refused"));
    assert!(dev.run("publish TYPE missing", 2).contains("missing"));
    assert!(dev.run("publish TYPE input --as crm", 3).contains("publish_invoice.booked.v1"));
    dev.run("receive TYPE", 4);
    dev.run("validate unknown.v1 input", 4);
    // Only serving needs the settings' secrets.
    dev.run("init", 0);
    std::fs::write(dev.folder.path().join("config/postern.toml"), "metrics_token = { env = \"UNSET\" }")
        .unwrap();
    dev.run("subscriptions", 0);
    assert!(dev.run("dev", 1).contains("metrics_token: set the environment variable UNSET"));
    dev.gateway.stop().await;
    assert!(dev.run("subscriptions", 5).contains("cannot reach a gateway at http://127.0.0.1:"));
    assert!(dev.run("completions bash", 0).contains("deadletters"));
}

#[tokio::test]
async fn a_reader_that_has_left_ends_a_command_quietly() {
    let dev = Dev::start().await;
    dev.write_lines(&[invoice("1")]);
    dev.run("init", 0);
    let lines = [
        "doctor",
        "subscribe TYPE",
        "publish TYPE input",
        "trace 1",
        "completions bash",
        "receive TYPE --follow",
    ];
    for line in lines {
        let (_, closed) = std::io::pipe().unwrap();
        let output = dev.command(line).stdout(closed).output().unwrap();
        let code = if line.starts_with("receive") { 141 } else { 0 };
        assert_eq!(
            (output.status.code(), &*String::from_utf8_lossy(&output.stderr)),
            (Some(code), ""),
            "{line}"
        );
    }
    assert!(dev.json("subscriptions")[0]["oldestMessageAgeSeconds"].is_number(), "nothing was acknowledged");
}

#[tokio::test]
async fn dead_letters_are_picked_by_a_search_and_an_unknown_id_is_not_found() {
    let dev = Dev::start().await;
    dev.write_lines(&[invoice("kept"), invoice("blocked")]);
    dev.run("subscribe TYPE", 0);
    dev.run("publish TYPE input", 0);
    let client = Client::new(&dev.gateway.url, dev.run("token billing", 0).trim(), INVOICE);
    for received in client.receive_all().await {
        client.settle("reject", &received).await.is(200);
    }
    for action in ["redrive", "discard"] {
        assert!(dev.run(&format!("deadletters {action} TYPE 999"), 6).contains("0 of 1"));
    }
    assert_eq!(dev.run("deadletters discard TYPE --all --dry-run", 0), "2 would be discarded.\n");
    assert_eq!(dev.run("deadletters discard TYPE --all --text blocked", 0), "1 discarded.\n");
    assert_eq!(client.dead_letters().await[0]["messageId"], "kept");
}
