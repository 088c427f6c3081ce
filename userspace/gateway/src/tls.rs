//! TLS settings for both sides, with certificates that can be renewed while they serve.

use std::{cmp::Reverse, path::PathBuf, sync::Arc};

use arc_swap::ArcSwap;
use edge_limiter_config::{Certificate, ClientAuth, Located, Problem, Tls, Upstream};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig, SignatureScheme,
    client::ResolvesClientCert,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier},
    sign::CertifiedKey,
};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use x509_parser::extensions::GeneralName;

#[derive(Default)]
pub(crate) struct Loader {
    pairs: Vec<Arc<Pair>>,
}

#[derive(Clone)]
pub(crate) struct Connector {
    pub(crate) http1: TlsConnector,
    pub(crate) http2: TlsConnector,
}

/// A certificate chain and its key.
#[derive(Debug)]
pub(crate) struct Pair {
    paths: Certificate,
    current: ArcSwap<Loaded>,
}

struct Loaded {
    texts: [String; 2],
    key: Arc<CertifiedKey>,
    names: Vec<String>,
}

#[derive(Debug)]
struct ByName(Vec<Arc<Pair>>);

impl Loader {
    pub(crate) fn server(&mut self, tls: &Located<Tls>) -> Result<TlsAcceptor, Problem> {
        let verifier = match &tls.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let builder = WebPkiClientVerifier::builder_with_provider(
                    authorities(path)?.into(),
                    provider(),
                );
                let revoked = tls.client_crl.as_ref().map(revocation_lists).transpose()?;
                // An authority that has revoked nothing needs no list.
                let builder = builder
                    .with_crls(revoked.unwrap_or_default())
                    .allow_unknown_revocation_status();
                let optional = tls.client_auth == ClientAuth::Optional;
                let builder = if optional { builder.allow_unauthenticated() } else { builder };
                builder.build().map_err(|error| path.problem(error.to_string()))?
            }
        };
        let pairs =
            tls.certificates.iter().map(|paths| self.pair(paths)).collect::<Result<_, _>>()?;
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder
            .map_err(|error| tls.problem(error.to_string()))?
            .with_client_cert_verifier(verifier);
        let mut config = builder.with_cert_resolver(Arc::new(ByName(pairs)));
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        config.ticketer =
            aws_lc_rs::Ticketer::new().map_err(|error| tls.problem(error.to_string()))?;
        config.send_tls13_tickets = 1;
        Ok(Arc::new(config).into())
    }

    pub(crate) fn client(
        &mut self,
        name: &Located<String>,
        upstream: &Upstream,
    ) -> Result<Option<Connector>, Problem> {
        if upstream.endpoints.iter().all(|endpoint| !endpoint.tls) {
            return Ok(None);
        }
        let builder =
            ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| name.problem(error.to_string()))?;
        let builder = match &upstream.ca_file {
            Some(path) => builder.with_root_certificates(authorities(path)?),
            None => builder.with_platform_verifier().map_err(|error| {
                name.problem(format!(
                    "upstream `{name}`: {error}; install ca-certificates, or set `ca_file`"
                ))
            })?,
        };
        let config = match &upstream.client_certificate {
            Some(paths) => builder.with_client_cert_resolver(self.pair(paths)?),
            None => builder.with_no_client_auth(),
        };
        let [http1, http2] = ["http/1.1", "h2"].map(|protocol| {
            let mut config = config.clone();
            config.alpn_protocols = vec![protocol.into()];
            TlsConnector::from(Arc::new(config))
        });
        Ok(Some(Connector { http1, http2 }))
    }

    pub(crate) fn into_pairs(self) -> Vec<Arc<Pair>> {
        self.pairs
    }

    fn pair(&mut self, paths: &Certificate) -> Result<Arc<Pair>, Problem> {
        let loaded = Loaded::parse(paths, [paths.cert.read()?, paths.key.read()?])?;
        let pair = Arc::new(Pair { paths: paths.clone(), current: ArcSwap::from_pointee(loaded) });
        self.pairs.push(pair.clone());
        Ok(pair)
    }
}

impl Pair {
    pub(crate) fn refresh(&self) -> Result<(), Problem> {
        let texts = [self.paths.cert.read()?, self.paths.key.read()?];
        if texts != self.current.load().texts {
            self.current.store(Loaded::parse(&self.paths, texts)?.into());
            tracing::info!("now using the renewed {}", self.paths.cert.display());
        }
        Ok(())
    }

    fn key(&self) -> Arc<CertifiedKey> {
        self.current.load().key.clone()
    }
}

impl Loaded {
    fn parse(Certificate { cert, key }: &Certificate, texts: [String; 2]) -> Result<Self, Problem> {
        let chain = certificates(cert, &texts[0])?;
        let private = PrivateKeyDer::from_pem_slice(texts[1].as_bytes()).map_err(|_| {
            key.problem(format!(
                "{} holds no private key; it must be PEM, with no passphrase",
                key.display()
            ))
        })?;
        let names = chain.first().and_then(names_in).unwrap_or_default();
        let certified = CertifiedKey::from_der(chain, private, &provider()).map_err(|error| {
            key.problem(format!(
                "{} is not a usable key for {}: {error}",
                key.display(),
                cert.display()
            ))
        })?;
        Ok(Self { texts, key: certified.into(), names })
    }
}

impl std::fmt::Debug for Loaded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.names.fmt(f)
    }
}

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let having = |name: &str| {
            self.0.iter().find(|pair| pair.current.load().names.iter().any(|known| known == name))
        };
        let named = hello.server_name().and_then(|name| {
            having(name).or_else(|| having(&format!("*.{}", name.split_once('.')?.1)))
        });
        named.or(self.0.first()).map(|pair| pair.key())
    }
}

impl ResolvesClientCert for Pair {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.key())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

pub(crate) fn provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

fn certificates(
    path: &Located<PathBuf>,
    text: &str,
) -> Result<Vec<CertificateDer<'static>>, Problem> {
    let parsed = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
    let message = || format!("{} holds no whole certificate; it must be PEM", path.display());
    parsed.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| path.problem(message()))
}

fn names_in(certificate: &CertificateDer) -> Option<Vec<String>> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let names = parsed.subject_alternative_name().ok()??.value.general_names.iter();
    let hosts = names.filter_map(|name| match name {
        GeneralName::DNSName(host) => Some(host.to_ascii_lowercase()),
        _ => None,
    });
    Some(hosts.collect())
}

fn authorities(path: &Located<PathBuf>) -> Result<RootCertStore, Problem> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path, &path.read()?)? {
        roots
            .add(certificate)
            .map_err(|error| path.problem(format!("{}: {error}", path.display())))?;
    }
    Ok(roots)
}

fn revocation_lists(
    path: &Located<PathBuf>,
) -> Result<Vec<CertificateRevocationListDer<'static>>, Problem> {
    let lists: Result<Vec<_>, _> =
        CertificateRevocationListDer::pem_slice_iter(path.read()?.as_bytes()).collect();
    let lists = lists.ok().filter(|lists| !lists.is_empty());
    let mut lists = lists
        .ok_or_else(|| path.problem(format!("{} has no revocation list in PEM", path.display())))?;
    // Of one authority's lists, only the first is looked at.
    lists.sort_by_cached_key(|der| {
        let list = x509_parser::parse_x509_crl(der).ok();
        Reverse(list.map(|(_, list)| (list.last_update(), list.crl_number().cloned())))
    });
    Ok(lists)
}
