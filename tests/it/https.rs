use std::fs;

use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};

use crate::support::{process::Process, *};

/// The HTTP version that a client trusting only this certificate gets, if it gets an answer.
pub async fn version(address: &str, pem: &[u8]) -> Option<reqwest::Version> {
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([reqwest::Certificate::from_pem(pem).unwrap()])
        .build()
        .unwrap();
    Some(client.get(format!("https://{address}/api/health")).send().await.ok()?.version())
}

#[tokio::test]
async fn a_generated_certificate_persists_and_speaks_http2() {
    let site = Site::new("https = true").await;
    let start = async || {
        Process::start(postern(&site.folder).args(["dev", "--database-url", &site.database.url])).await
    };
    let first = start().await;
    let pem = fs::read(site.path(".postern/localhost.pem")).unwrap();
    assert!(first.output().contains("NODE_EXTRA_CA_CERTS"));
    assert_eq!(version(start().await.address(), &pem).await, Some(reqwest::Version::HTTP_2));
}

#[tokio::test]
async fn the_operators_certificate_is_reloaded_when_it_changes() {
    let [old, new] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let site = Site::new("https = true\n[certificate]\nfile = \"site.pem\"\nkey_file = \"site.key\"").await;
    assert!(site.refusal().await.contains("certificate.file"));
    site.write("config/site.pem", old.cert.pem());
    site.write("config/site.key", old.signing_key.serialize_pem());
    let gateway = site.gateway().await;

    site.write("config/site.pem", new.cert.pem());
    gateway.says("the last good one serves").await;
    assert!(version(gateway.address(), old.cert.pem().as_bytes()).await.is_some());
    site.write("config/site.key", new.signing_key.serialize_pem());
    until("the new one serves", async || {
        version(gateway.address(), new.cert.pem().as_bytes()).await.is_some()
    })
    .await;
}

#[tokio::test]
async fn a_pfx_opens_with_its_password() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = PrivateKey::from_der(&identity.signing_key.serialize_der()).unwrap();
    let certificate = Certificate::from_der(identity.cert.der()).unwrap();
    let mut store = KeyStore::new();
    store
        .add_entry("site", KeyStoreEntry::PrivateKeyChain(PrivateKeyChain::new(vec![1], key, [certificate])));
    let site =
        Site::new("https = true\n[certificate]\nfile = \"site.PFX\"\npassword = { env = \"SITE_PASSWORD\" }")
            .await;
    site.write(
        "config/site.PFX",
        store.writer("right").encryption_iterations(10).mac_iterations(10).write().unwrap(),
    );
    assert!(site.refusal().await.contains("set the environment variable SITE_PASSWORD"));
    assert!(Process::refusal(site.serve().env("SITE_PASSWORD", "wrong")).await.contains("with its password"));
    let gateway = Process::start(site.serve().env("SITE_PASSWORD", "right")).await;
    assert!(version(gateway.address(), identity.cert.pem().as_bytes()).await.is_some());
}
