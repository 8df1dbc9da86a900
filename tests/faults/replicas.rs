//! A primary and a synchronous standby, each behind a proxy, that take turns.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use postern::postgres::Server;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};
use tempfile::TempDir;

use crate::support::{
    Site,
    cluster::{self, Database},
    eventually, folder,
    process::signal,
    proxy::Proxy,
    until,
};

const SETTINGS: [&str; 4] = [
    "max_wal_size = '256MB'",
    "wal_keep_size = '256MB'",
    "wal_retrieve_retry_interval = '50ms'",
    "synchronous_standby_names = '*'",
];

/// A file system of its own where we may mount one, so that it can be made full.
pub struct Disk {
    folder: TempDir,
    pub is_mounted: bool,
}

impl Disk {
    fn new() -> Self {
        let folder = folder();
        let is_mounted = mount(&["-t", "tmpfs", "-o", "size=6g,mode=755", "tmpfs"], folder.path());
        Self { folder, is_mounted }
    }

    pub fn set_full(&self, full: bool) {
        let used = nix::sys::statvfs::statvfs(self.folder.path())
            .map(|disk| (disk.blocks() - disk.blocks_free()) * disk.block_size());
        // The kernel refuses a size below what is in use, which keeps growing.
        let sizes = (0..20).map(|slack| if full { used.unwrap() + (4096 << slack) } else { 6 << 30 });
        assert!(
            sizes.into_iter().any(|size| mount(&["-o", &format!("remount,size={size}")], self.folder.path()))
        );
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.folder.path().join("postgres.log")).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("A server's log ends:\n{}", lines[lines.len().saturating_sub(60)..].join("\n"));
        }
        _ = Command::new("umount").arg("--lazy").arg(self.folder.path()).output();
    }
}

fn mount(arguments: &[&str], place: &Path) -> bool {
    Command::new("mount").args(arguments).arg(place).output().is_ok_and(|output| output.status.success())
}

/// Kills a postmaster, which its supervisor then starts again.
pub fn crash(data: &Path) {
    let status = fs::read_to_string(data.join("postmaster.pid")).unwrap_or_default();
    status.lines().next().and_then(|id| id.parse().ok()).map(|id| signal(id, "KILL"));
}

pub struct Replicas {
    pub primary: usize,
    servers: [Option<Arc<Server>>; 2],
    urls: [String; 2],
    pub proxies: [Proxy; 2],
    pub disks: [Disk; 2],
}

impl Replicas {
    /// The site's own database goes unused: its gateways are started with [`Self::url`].
    pub async fn start(settings: &str) -> (Self, Site) {
        let disks = [Disk::new(), Disk::new()];
        let servers = [
            cluster::private(disks[0].folder.path(), None).await,
            cluster::private(disks[1].folder.path(), None).await,
        ];
        let urls = servers.each_ref().map(|server| server.url("postgres"));
        let proxies = [Proxy::start(&urls[0]).await, Proxy::start(&urls[1]).await];
        let mut replicas = Self { primary: 0, servers: servers.map(Some), urls, proxies, disks };
        for setting in SETTINGS {
            replicas.execute(&format!("ALTER SYSTEM SET {setting}")).await;
        }
        replicas.execute("SELECT pg_reload_conf()").await;
        replicas.rebuild_standby().await;
        (replicas, Site::on(Database::create().await, settings).await)
    }

    pub fn url(&self) -> String {
        format!("postgres://postern@{},{}/postgres", self.proxies[0].address, self.proxies[1].address)
    }

    pub async fn execute(&self, statement: &str) {
        cluster::execute(&self.urls[self.primary], statement).await;
    }

    pub async fn dump(&self) -> Vec<u8> {
        eventually("a dump succeeds", async || self.on_primary(cluster::dump).await).await
    }

    /// Replaces the schema under the running gateways, in one transaction or statement by statement.
    pub async fn restore(&self, dump: Vec<u8>, at_once: bool) {
        // It gives way to the gateways' locks, and tries again.
        let drop = "DO $$ BEGIN LOOP BEGIN LOCK postern.secrets; DROP SCHEMA postern CASCADE; RETURN;
                    EXCEPTION WHEN deadlock_detected OR undefined_table OR internal_error THEN NULL; END; END LOOP; END $$;";
        let [begin, end] = if at_once { ["BEGIN;", "COMMIT;"] } else { ["", ""] };
        let script =
            [begin.as_bytes(), b"SET client_min_messages = error;", drop.as_bytes(), &dump, end.as_bytes()]
                .concat();
        self.on_primary(move |server, url| cluster::run_script(server, url, &script)).await;
    }

    /// Off the thread that the clients share.
    async fn on_primary<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Server, &str) -> T + Send + 'static,
    ) -> T {
        let (server, url) = (self.servers[self.primary].clone().unwrap(), self.urls[self.primary].clone());
        tokio::task::spawn_blocking(move || work(&server, &url)).await.unwrap()
    }

    pub fn crash_primary(&self) {
        crash(&self.data(self.primary));
    }

    /// The old primary stays up, but without its standby it can confirm nothing.
    pub async fn promote(&mut self) {
        self.primary = 1 - self.primary;
        self.execute("SELECT pg_promote(false)").await;
        self.until("NOT pg_is_in_recovery()").await;
    }

    /// Replaces the server that is not the primary with a fresh copy of the one that is.
    pub async fn rebuild_standby(&mut self) {
        // The primary may have crashed just after its promotion.
        self.until("NOT pg_is_in_recovery()").await;
        let standby = 1 - self.primary;
        let (old, data) = (self.servers[standby].take(), self.data(standby));
        let mut copy = self.servers[self.primary].as_ref().unwrap().command("pg_basebackup");
        copy.args([
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
            "--no-manifest",
            "--dbname",
            &self.urls[self.primary],
            "--pgdata",
        ])
        .arg(&data);
        let replace = move || {
            drop(old);
            fs::remove_dir_all(&data).unwrap();
            let copied = copy.output().unwrap();
            assert!(copied.status.success(), "{}", String::from_utf8_lossy(&copied.stderr));
        };
        tokio::task::spawn_blocking(replace).await.unwrap();
        self.servers[standby] = Some(cluster::private(self.disks[standby].folder.path(), None).await);
        self.until_healthy().await;
    }

    pub async fn until_healthy(&self) {
        self.until("EXISTS (SELECT FROM pg_stat_replication WHERE state = 'streaming')").await;
    }

    pub async fn until(&self, condition: &str) {
        let holds = async || {
            let mut connection = PgConnection::connect(&self.urls[self.primary]).await.ok()?;
            sqlx::raw_sql(AssertSqlSafe(format!("SELECT {condition}")))
                .fetch_one(&mut connection)
                .await
                .ok()?
                .get::<Option<bool>, _>(0)
        };
        until(condition, async || holds().await == Some(true)).await;
    }

    fn data(&self, index: usize) -> PathBuf {
        self.disks[index].folder.path().join("postgres/data")
    }
}
