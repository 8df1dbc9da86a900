//! Keeps an issuer's keys fresh, and a copy in the database for a start while the issuer is down.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{auth::Issuer, store::Store};

const REFRESH: Duration = Duration::from_secs(3600);
const CHECK: Duration = Duration::from_secs(5);

pub async fn keep_fresh(issuer: Arc<Issuer>, store: Arc<Store>) {
    let url = issuer.settings.discovery_url.to_string();
    let name = format!("keys of {url}");
    let (mut due, mut saved, mut failing) = (Instant::now(), None, false);
    loop {
        if due <= Instant::now() {
            let outcome = issuer.refresh().await;
            match &outcome {
                Ok(()) => due = Instant::now() + REFRESH,
                Err(error) if !failing => tracing::warn!(
                    issuer = url,
                    error,
                    "fetching the issuer's keys failed; the last good ones serve"
                ),
                Err(_) => {}
            }
            failing = outcome.is_err();
        }
        match issuer.export() {
            None => {
                if let Ok(Some(kept)) = store.recall(&name).await
                    && issuer.export().is_none()
                {
                    _ = issuer.restore(&kept);
                    saved = Some(kept);
                }
            }
            Some(keys) if saved.as_ref() != Some(&keys) => {
                saved = store.remember(&name, &keys).await.ok().map(|()| keys)
            }
            Some(_) => {}
        }
        tokio::time::sleep(CHECK).await;
    }
}
