//! A server process that the benchmark started, and stops.

use std::{
    fs::{self, File},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::{Child, Command},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tempfile::{NamedTempFile, TempDir};

pub struct Server {
    child: Child,
    log: NamedTempFile,
}

/// The embedded PostgreSQL's account must be able to pass through it.
pub fn folder() -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755))?;
    Ok(folder)
}

pub fn free_port() -> Result<u16> {
    Ok(std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

impl Server {
    /// Waits until its output contains `ready`.
    pub async fn start(command: &mut Command, ready: &str) -> Result<Self> {
        let log = NamedTempFile::new()?;
        let output = || File::options().append(true).open(log.path());
        let program = command.get_program().to_owned();
        let child = command.process_group(0).stdout(output()?).stderr(output()?).spawn();
        let mut server =
            Self { child: child.with_context(|| format!("{} is not on the PATH", program.display()))?, log };
        let started = Instant::now();
        while !server.output()?.contains(ready) {
            let is_starting =
                server.child.try_wait()?.is_none() && started.elapsed() < Duration::from_secs(90);
            ensure!(is_starting, "{} did not start: {}", program.display(), server.output()?);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(server)
    }

    pub fn output(&self) -> Result<String> {
        Ok(fs::read_to_string(self.log.path())?)
    }

    /// Moves the process, without its children, into a control group.
    pub fn confine(&self, cgroup: &str) -> Result<()> {
        Ok(fs::write(format!("{cgroup}/cgroup.procs"), self.child.id().to_string())?)
    }

    /// From Linux's accounting: `VmRSS` for now, `VmHWM` for the peak.
    pub fn megabytes(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status.lines().find(|line| line.starts_with(field)).context("no such field")?;
        Ok(line.split_whitespace().nth(1).context("no value")?.parse::<f64>()? / 1024.0)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = killpg(Pid::from_raw(self.child.id() as i32), Signal::SIGTERM);
        _ = self.child.wait();
    }
}
