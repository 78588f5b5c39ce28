//! Whom a catalog's certificate must come from.

use std::sync::Arc;

use lakesweep_core::{Error, Location, Result, Storage};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::storage::AnyStorage;

/// Trusts the system's authorities, and those in `ca_file`.
pub async fn config(ca_file: Option<&Location>) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(file) = ca_file {
        let pem = (&AnyStorage::default() as &dyn Storage).read(file).await;
        let pem = pem.map_err(|error| Error::Policy(format!("`ca_file`: {error}")))?;
        if roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten()).0 == 0 {
            return Err(Error::Policy(format!("the `ca_file` {file} holds no certificate in PEM form")));
        }
    }
    let versions = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::request("set up TLS", error.to_string()))?;
    Ok(versions.with_root_certificates(roots).with_no_client_auth())
}
