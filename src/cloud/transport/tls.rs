//! Whom to trust, and who we are.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::sign::CertifiedKey;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};

use crate::cloud::env;
use crate::error::{Error, Exit, OrExit, Result};
use crate::files;

/// The user's TLS settings. By default, the built-in roots and the system's are trusted, and we show no certificate.
#[derive(Clone, Default)]
pub(crate) struct Tls {
    /// Replaces the built-in roots.
    pub ca_file: Option<PathBuf>,
    /// The PEM files of a client certificate and of its key.
    pub client: Option<(PathBuf, PathBuf)>,
    pub unverified: bool,
}

impl Tls {
    /// Reads the files that the settings name.
    pub(super) fn load(&self) -> Result<TlsConfig> {
        let mut config = TlsConfig::builder().unversioned_rustls_crypto_provider(crypto());
        if let Some(path) = &self.ca_file {
            config = config.root_certs(RootCerts::new_with_certs(&read_certificates(
                "CA file", path,
            )?));
        }
        if let Some((certificate, key)) = &self.client {
            config = config.client_cert(Some(read_client(certificate, key)?));
        }
        Ok(config.disable_verification(self.unverified).build())
    }
}

/// Where an inspecting proxy's or a private cloud's CA would be. OpenStack's clients read the variable.
pub(super) fn system_bundle() -> Option<PathBuf> {
    env("REQUESTS_CA_BUNDLE")
        .map(PathBuf::from)
        .or_else(|| openssl_probe::probe().cert_file)
}

pub(super) fn is_bundle_named() -> bool {
    env("REQUESTS_CA_BUNDLE").is_some() || env("SSL_CERT_FILE").is_some()
}

pub(super) fn built_in() -> TlsConfig {
    TlsConfig::builder()
        .unversioned_rustls_crypto_provider(crypto())
        .build()
}

#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, but is smaller and starts much faster"
)]
fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn read_pem(what: &str, path: &Path) -> Result<String> {
    files::read_utf8(path).or_exit(Exit::Usage, || {
        format!("cannot read the {what} {}", path.display())
    })
}

fn read_client(certificate: &Path, key: &Path) -> Result<ClientCert> {
    let chain = read_certificates("client certificate", certificate)?;
    let pem = read_pem("client key", key)?;
    match PrivateKey::from_pem(pem.as_bytes()) {
        Ok(private_key) if is_key_of(&chain[0], &private_key) => {
            Ok(ClientCert::new_with_certs(&chain, private_key))
        }
        _ => {
            let what = format!(
                "{} does not hold the private key of {}",
                key.display(),
                certificate.display()
            );
            Err(Error::usage(what).fix("Give that key, in PEM and unencrypted"))
        }
    }
}

/// ureq panics on a key that does not fit, so rustls is asked first.
fn is_key_of(certificate: &Certificate<'_>, key: &PrivateKey<'_>) -> bool {
    let Ok(key) = key.der().to_vec().try_into() else {
        return false;
    };
    CertifiedKey::from_der(vec![certificate.der().to_vec().into()], key, &crypto()).is_ok()
}

fn read_certificates(what: &str, path: &Path) -> Result<Vec<Certificate<'static>>> {
    let pem = read_pem(what, path)?;
    let mut certificates = Vec::new();
    for item in ureq::tls::parse_pem(pem.as_bytes()) {
        if let Ok(PemItem::Certificate(certificate)) = item {
            certificates.push(certificate);
        }
    }
    if certificates.is_empty() {
        return Err(Error::usage(format!(
            "the {what} {} holds no certificate",
            path.display()
        ))
        .fix("Give a PEM file"));
    }
    Ok(certificates)
}
