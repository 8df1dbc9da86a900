//! The certificate for HTTPS: the operator's, reloaded when it changes, or one generated for localhost.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use chrono::Datelike;
use p12_keystore::{KeyStore, Pkcs12ImportPolicy};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, pem::PemObject},
    },
};

use crate::{
    config::{CertificateSettings, Secret},
    postgres::DataDir,
};

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// macOS trusts no server certificate that is valid for more than 825 days.
const VALID_DAYS: i64 = 800;
const RENEW_AFTER: Duration = Duration::from_secs(700 * 86_400);

pub struct Tls {
    settings: CertificateSettings,
    config: ArcSwap<ServerConfig>,
}

impl Tls {
    pub fn load(settings: CertificateSettings) -> Result<Arc<Self>> {
        let config = read(&settings).and_then(|files| configure(&settings, &files));
        let file = settings.file.as_deref().unwrap_or(Path::new("")).display();
        let config = config.with_context(|| {
            format!(
                "certificate.file: {file} must be a PEM certificate with its key, or a PFX with its password"
            )
        })?;
        Ok(Arc::new(Self { config: ArcSwap::from_pointee(config), settings }))
    }

    /// Makes a certificate for localhost unless there is a fresh one, and returns the file to trust.
    pub fn generate(data_dir: &DataDir) -> Result<(PathBuf, CertificateSettings)> {
        let file = data_dir.path().join("localhost.pem");
        let key_file = data_dir.path().join("localhost.key");
        let age = fs::metadata(&file)
            .and_then(|found| found.modified())
            .ok()
            .and_then(|written| written.elapsed().ok());
        if age.is_none_or(|age| age > RENEW_AFTER) {
            let mut parameters =
                rcgen::CertificateParams::new(["localhost", "127.0.0.1", "::1"].map(String::from))?;
            let in_days = |days| chrono::Utc::now() + chrono::Duration::days(days);
            [parameters.not_before, parameters.not_after] = [in_days(-1), in_days(VALID_DAYS)]
                .map(|day| rcgen::date_time_ymd(day.year(), day.month() as u8, day.day() as u8));
            parameters.distinguished_name.push(rcgen::DnType::CommonName, "Postern on localhost");
            parameters.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ServerAuth];
            parameters.use_authority_key_identifier_extension = true;
            let key = rcgen::KeyPair::generate()?;
            data_dir.write_private("localhost.key", &key.serialize_pem())?;
            fs::write(&file, parameters.self_signed(&key)?.pem())?;
        }
        Ok((file.clone(), CertificateSettings { file: Some(file), key_file: Some(key_file), password: None }))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.config.load_full().into()
    }

    /// A renewal that is half written, or broken, leaves the last good certificate serving.
    pub async fn keep_fresh(self: Arc<Self>) {
        let mut seen = None;
        loop {
            let password = self.settings.password.as_ref().map(Secret::expose);
            let files = read(&self.settings).ok().map(|files| (files, password));
            if let Some((files, _)) = files.as_ref().filter(|_| files != seen) {
                match configure(&self.settings, files) {
                    Ok(config) => self.config.store(config.into()),
                    Err(error) => {
                        tracing::error!(%error, "refused the changed certificate; the last good one serves")
                    }
                }
            }
            seen = files;
            tokio::time::sleep(CHECK_EVERY).await;
        }
    }
}

/// The certificate's file and the key's, which may be the same.
fn read(settings: &CertificateSettings) -> Result<[Vec<u8>; 2]> {
    let file = settings.file.as_ref().context("it is not set")?;
    Ok([fs::read(file)?, fs::read(settings.key_file.as_ref().unwrap_or(file))?])
}

fn configure(settings: &CertificateSettings, [certificate, key]: &[Vec<u8>; 2]) -> Result<ServerConfig> {
    let extension = settings.file.as_ref().and_then(|file| file.extension()).unwrap_or_default();
    let (chain, key) = if extension.eq_ignore_ascii_case("pfx") || extension.eq_ignore_ascii_case("p12") {
        let password = settings.password.as_ref().map(Secret::expose).unwrap_or_default();
        let store = KeyStore::from_pkcs12(certificate, &password, Pkcs12ImportPolicy::Relaxed)?;
        let (_, entry) = store.private_key_chain().context("it has no private key")?;
        let chain = entry.certs().iter().map(|each| CertificateDer::from(each.as_der().to_vec())).collect();
        (chain, PrivatePkcs8KeyDer::from(entry.key().as_der().to_vec()).into())
    } else {
        (
            CertificateDer::pem_slice_iter(certificate).collect::<Result<_, _>>()?,
            PrivateKeyDer::from_pem_slice(key)?,
        )
    };
    let mut config = ServerConfig::builder_with_provider(
        tokio_rustls::rustls::crypto::aws_lc_rs::default_provider().into(),
    )
    .with_safe_default_protocol_versions()?
    .with_no_client_auth()
    .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config)
}
