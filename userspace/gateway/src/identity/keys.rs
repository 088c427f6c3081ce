//! The keys that an issuer signs with.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use arc_swap::ArcSwap;
use edge_limiter_limits::Digest;
use jsonwebtoken::{Algorithm, DecodingKey};

pub(super) struct SigningKey {
    pub(super) id: Option<String>,
    /// Without one, any algorithm of the key's family will do.
    algorithm: Option<Algorithm>,
    key: DecodingKey,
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
        jsonwebtoken::crypto::verify(signature, message.as_bytes(), &self.key, algorithm)
            .unwrap_or(false)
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
