//! The keys that an issuer signs with.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use arc_swap::ArcSwap;
use aws_lc_rs::signature::{ParsedPublicKey, RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use edge_limiter_limits::Digest;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, DecodingKeyKind};

pub(super) struct SigningKey {
    pub(super) id: Option<String>,
    /// Without one, any algorithm of the key's family will do.
    algorithm: Option<Algorithm>,
    key: DecodingKey,
    /// Made once for the commonest algorithm, where `jsonwebtoken` would make it for each token.
    /// Not before it is needed, since key files are read again every second.
    for_rs256: OnceLock<Option<ParsedPublicKey>>,
    /// Tells a key that stays from one that is new.
    digest: Digest,
    is_withdrawn: AtomicBool,
}

#[derive(Default)]
pub(super) struct KeyRing(ArcSwap<Vec<Arc<SigningKey>>>);

impl SigningKey {
    /// `source` is the text that the key was read from.
    pub(super) fn new(
        id: Option<String>,
        algorithm: Option<Algorithm>,
        key: DecodingKey,
        source: &str,
    ) -> Self {
        Self {
            id,
            algorithm,
            for_rs256: OnceLock::new(),
            key,
            digest: Digest::of([source.as_bytes()]),
            is_withdrawn: false.into(),
        }
    }

    pub(super) fn from_pem(text: &str) -> Result<Self, &'static str> {
        if text.contains("PRIVATE KEY") {
            return Err("it is a private key; give the public one (`openssl pkey -pubout`)");
        }
        let readers =
            [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
        let key = readers.into_iter().find_map(|read| read(text.as_bytes()).ok());
        Ok(Self::new(None, None, key.ok_or("it is no RSA, EC or Ed25519 public key in PEM")?, text))
    }

    /// Tokens that it signed stop working at once, remembered or not.
    pub(super) fn is_withdrawn(&self) -> bool {
        self.is_withdrawn.load(Relaxed)
    }

    pub(super) fn verifies(&self, message: &str, signature: &str, algorithm: Algorithm) -> bool {
        let parsed = self.for_rs256.get_or_init(|| for_rs256(&self.key));
        match parsed.as_ref().filter(|_| algorithm == Algorithm::RS256) {
            Some(key) => URL_SAFE_NO_PAD
                .decode(signature)
                .is_ok_and(|signature| key.verify_sig(message.as_bytes(), &signature).is_ok()),
            None => {
                jsonwebtoken::crypto::verify(signature, message.as_bytes(), &self.key, algorithm)
                    .unwrap_or(false)
            }
        }
    }
}

impl KeyRing {
    pub(super) fn is_empty(&self) -> bool {
        self.0.load().is_empty()
    }

    /// The keys that may have signed a token. A key serves one family of algorithms, so a public
    /// key is never taken for an HMAC secret.
    pub(super) fn candidates(
        &self,
        id: Option<&str>,
        algorithm: Algorithm,
    ) -> Vec<Arc<SigningKey>> {
        let fits = |key: &&Arc<SigningKey>| {
            key.key.family() == algorithm.family()
                && key.algorithm.is_none_or(|own| own == algorithm)
                && key.id.as_deref().zip(id).is_none_or(|(own, id)| own == id)
        };
        self.0.load().iter().filter(fits).cloned().collect()
    }

    pub(super) fn replace(&self, keys: Vec<SigningKey>) {
        let mut gone = self.0.load().to_vec();
        let keep = |key: SigningKey| match gone.iter().position(|known| known.digest == key.digest)
        {
            Some(known) => gone.swap_remove(known),
            None => Arc::new(key),
        };
        self.0.store(Arc::new(keys.into_iter().map(keep).collect()));
        gone.iter().for_each(|key| key.is_withdrawn.store(true, Relaxed));
    }
}

fn for_rs256(key: &DecodingKey) -> Option<ParsedPublicKey> {
    let parameters = &RSA_PKCS1_2048_8192_SHA256;
    match key.kind() {
        _ if key.family() != AlgorithmFamily::Rsa => None,
        DecodingKeyKind::SecretOrDer(der) => ParsedPublicKey::new(parameters, der).ok(),
        DecodingKeyKind::RsaModulusExponent { n, e } => {
            RsaPublicKeyComponents { n, e }.to_parsed_public_key(parameters).ok()
        }
    }
}
