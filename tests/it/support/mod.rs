//! A gateway process with a database, an issuer and a folder of its own.

pub mod application;
pub mod browser;
pub mod client;
pub mod cluster;
pub mod dev;
pub mod endpoint;
pub mod event_grid;
pub mod issuer;
pub mod process;
pub mod proxy;
pub mod push;

use std::{fs, path::PathBuf, process::Command, time::Duration};

pub use serde_json::{Value, json};
use tempfile::TempDir;

pub use self::client::{Answer, Client};
use self::{cluster::Database, issuer::Issuer, process::Process};

pub const INVOICE: &str = "invoice.booked.v1";
pub const CUSTOMER: &str = "customer.onboarded.v1";
/// Takes any JSON.
pub const ANY: &str = "any.v1";
const PATIENCE: Duration = Duration::from_secs(40);

pub fn invoice(id: &str) -> Value {
    json!({
        "metadata": { "id": id, "type": INVOICE, "time": "2030-01-02T15:04:05Z", "source": "ledger" },
        "data": { "invoiceId": format!("INV-{id}"), "customerId": "C-1", "amount": 12.5, "currency": "EUR" },
    })
}

pub const PLACED: &str = "order.placed.v1";
pub const CANCELLED: &str = "order.cancelled.v1";

/// Its personal properties start with `secret-` and the customer.
pub fn placed(order: impl ToString, customer: &str) -> Value {
    let (order, secret) = (order.to_string(), format!("secret-{customer}"));
    json!({
        "metadata": { "id": format!("{order} placed"), "type": PLACED, "time": "2030-01-02T15:04:05Z", "source": "shop" },
        "data": {
            "orderId": order, "customerId": customer, "total": 1, "email": format!("{secret}@example.com"),
            "shipTo": { "street": format!("{secret} street"), "country": "NO" },
        },
    })
}

pub fn cancelled(order: impl ToString) -> Value {
    let order = order.to_string();
    json!({
        "metadata": { "id": format!("{order} cancelled"), "type": CANCELLED, "time": "2030-01-02T15:04:05Z", "source": "shop" },
        "data": { "orderId": order, "reason": "stock" },
    })
}

/// As a pattern takes them.
pub fn typed(messages: impl IntoIterator<Item = Value>) -> Value {
    messages
        .into_iter()
        .map(|message| json!({ "type": message["metadata"]["type"], "message": message }))
        .collect()
}

/// A message for [`ANY`] with this id.
pub fn note(id: impl ToString) -> Value {
    json!({ "metadata": { "id": id.to_string() } })
}

pub fn system(id: &str, roles: &[&str]) -> Value {
    json!({ "id": id, "subjects": [format!("subject-{id}")], "roles": roles })
}

pub fn usual_systems() -> Vec<Value> {
    let all = ["publish_*", "subscribe_*"];
    vec![system("app", &all), system("system1", &all), system("system10", &all), system("root", &["admin"])]
}

/// Waits for a condition, however slow the machine.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let started = std::time::Instant::now();
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(40)).await;
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}

/// A folder that the embedded server's account can pass through.
pub fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    #[cfg(unix)]
    fs::set_permissions(folder.path(), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    folder
}

/// The binary, with none of the developer's own `POSTERN_` settings. `TESTED_BINARY` names another build.
pub fn postern(folder: &TempDir) -> Command {
    let binary = std::env::var_os("TESTED_BINARY");
    let mut command = Command::new(binary.unwrap_or(env!("CARGO_BIN_EXE_postern").into()));
    for name in ["POSTERN_CONFIG", "POSTERN_DATABASE_URL", "POSTERN_DATA_DIR", "POSTERN_LOG"] {
        command.env_remove(name);
    }
    command.current_dir(folder).env("POSTERN_LISTEN", "127.0.0.1:0");
    command
}

/// Everything but the running gateway.
pub struct Site {
    pub folder: TempDir,
    pub issuer: Issuer,
    pub database: Database,
}

impl Site {
    pub async fn new(settings: &str) -> Self {
        Self::on(Database::create().await, settings).await
    }

    pub async fn on(database: Database, settings: &str) -> Self {
        let site = Self { folder: folder(), issuer: Issuer::start().await, database };
        assert!(postern(&site.folder).arg("init").output().unwrap().status.success());
        site.write("schemas/any.v1.json", "{}");
        site.set_systems(&usual_systems());
        site.set_settings(settings);
        site
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), content).unwrap();
    }

    pub fn set_systems(&self, systems: &[Value]) {
        self.write("config/rbac.json", json!(systems).to_string());
    }

    /// Adds this site's issuer, unless the settings have one.
    pub fn set_settings(&self, settings: &str) {
        let issuer = if settings.contains("[[issuers]]") { String::new() } else { self.issuer.settings() };
        self.write("config/postern.toml", format!("{settings}\n{issuer}"));
    }

    pub fn serve(&self) -> Command {
        let mut command = postern(&self.folder);
        command.arg("serve").env("POSTERN_DATABASE_URL", &self.database.url);
        command
    }

    pub async fn gateway(&self) -> Process {
        Process::start(&mut self.serve()).await
    }

    pub async fn gateway_via(&self, database_url: &str) -> Process {
        Process::start(self.serve().env("POSTERN_DATABASE_URL", database_url)).await
    }

    /// What a start that must fail says.
    pub async fn refusal(&self) -> String {
        Process::refusal(&mut self.serve()).await
    }

    /// Whether `doctor` is content, and what it says.
    pub async fn doctor(&self, database_url: &str) -> (bool, String) {
        let mut doctor =
            Process::spawn(postern(&self.folder).args(["doctor", "--database-url", database_url]));
        (doctor.exit().await.success(), doctor.output())
    }

    pub fn client_of(&self, gateway: &Process, system: &str, message_type: &str) -> Client {
        Client::new(&gateway.url, &self.issuer.token(&format!("subject-{system}")), message_type)
    }

    pub async fn start(self) -> World {
        World { gateway: self.gateway().await, site: self }
    }
}

pub struct World {
    pub gateway: Process,
    pub site: Site,
}

impl std::ops::Deref for World {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl World {
    pub async fn new() -> Self {
        Self::with("").await
    }

    pub async fn with(settings: &str) -> Self {
        Site::new(settings).await.start().await
    }

    pub fn client(&self, system: &str, message_type: &str) -> Client {
        self.client_of(&self.gateway, system, message_type)
    }

    /// The system `app`, subscribed to [`ANY`] with these settings.
    pub async fn subscriber(&self, settings: Value) -> Client {
        let client = self.client("app", ANY);
        client.subscribe(settings).await;
        client
    }

    /// `kill -9`, then a new gateway at the same address.
    pub async fn crash_and_restart(&mut self) {
        self.gateway.kill();
        self.gateway = Process::start(self.site.serve().env("POSTERN_LISTEN", self.gateway.address())).await;
    }
}
