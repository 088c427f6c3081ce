//! Signing keys and JSON Web Tokens, made without the library that the gateway checks them with.

use std::time::SystemTime;

use anyhow::Result;
use aws_lc_rs::{
    encoding::AsDer,
    hmac,
    rand::SystemRandom,
    rsa,
    signature::{self as algorithms, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaEncoding},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

const SIGNS: &str = "a generated key can sign and be encoded";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    HS256,
    HS384,
    HS512,
    RS256,
    RS384,
    RS512,
    PS256,
    PS384,
    PS512,
    ES256,
    ES384,
    EdDSA,
}

pub struct Key {
    pub algorithm: Algorithm,
    /// The `kid`.
    pub id: String,
    material: Material,
}

enum Material {
    Secret(String, hmac::Algorithm),
    Rsa(rsa::KeyPair, &'static dyn RsaEncoding),
    Curve(EcdsaKeyPair, &'static str),
    Edwards(Ed25519KeyPair),
}

impl Algorithm {
    pub const ALL: [Self; 12] = {
        use Algorithm::*;
        [HS256, HS384, HS512, RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384, EdDSA]
    };
}

impl Key {
    pub fn generate(algorithm: Algorithm) -> Result<Self> {
        let secret = |hash| Material::Secret(random_text(64), hash);
        let rsa = |padding: &'static dyn RsaEncoding| {
            rsa::KeyPair::generate(rsa::KeySize::Rsa2048).map(|pair| Material::Rsa(pair, padding))
        };
        let curve =
            |kind, name| EcdsaKeyPair::generate(kind).map(|pair| Material::Curve(pair, name));
        let material = match algorithm {
            Algorithm::HS256 => secret(hmac::HMAC_SHA256),
            Algorithm::HS384 => secret(hmac::HMAC_SHA384),
            Algorithm::HS512 => secret(hmac::HMAC_SHA512),
            Algorithm::RS256 => rsa(&algorithms::RSA_PKCS1_SHA256)?,
            Algorithm::RS384 => rsa(&algorithms::RSA_PKCS1_SHA384)?,
            Algorithm::RS512 => rsa(&algorithms::RSA_PKCS1_SHA512)?,
            Algorithm::PS256 => rsa(&algorithms::RSA_PSS_SHA256)?,
            Algorithm::PS384 => rsa(&algorithms::RSA_PSS_SHA384)?,
            Algorithm::PS512 => rsa(&algorithms::RSA_PSS_SHA512)?,
            Algorithm::ES256 => curve(&algorithms::ECDSA_P256_SHA256_FIXED_SIGNING, "P-256")?,
            Algorithm::ES384 => curve(&algorithms::ECDSA_P384_SHA384_FIXED_SIGNING, "P-384")?,
            Algorithm::EdDSA => Material::Edwards(Ed25519KeyPair::generate()?),
        };
        Ok(Self { algorithm, id: random_text(8), material })
    }

    /// An HS256 key.
    pub fn from_secret(secret: &str) -> Self {
        let material = Material::Secret(secret.to_owned(), hmac::HMAC_SHA256);
        Self { algorithm: Algorithm::HS256, id: random_text(8), material }
    }

    /// A token that is good for an hour, unless `claims` has its own `exp`. A null removes a claim.
    pub fn token(&self, claims: Value) -> String {
        self.token_with(json!({}), claims)
    }

    /// The same, with `header` laid over the usual one.
    pub fn token_with(&self, header: Value, claims: Value) -> String {
        let usual = json!({"alg": format!("{:?}", self.algorithm), "typ": "JWT", "kid": self.id});
        let parts = [overlay(usual, header), overlay(json!({"exp": unix_time() + 3600}), claims)];
        let signed = parts.map(|part| encode(part.to_string())).join(".");
        format!("{signed}.{}", encode(self.sign(signed.as_bytes())))
    }

    /// What checks its tokens: the secret, or the public key in PEM.
    pub fn verifier(&self) -> String {
        let der = match &self.material {
            Material::Secret(secret, _) => return secret.clone(),
            Material::Rsa(pair, _) => pair.public_key().as_der(),
            Material::Curve(pair, _) => pair.public_key().as_der(),
            Material::Edwards(pair) => pair.public_key().as_der(),
        };
        pem::encode(&pem::Pem::new("PUBLIC KEY", der.expect(SIGNS).as_ref()))
    }

    pub fn jwk(&self) -> Value {
        let numbers = match &self.material {
            Material::Secret(secret, _) => json!({"kty": "oct", "k": encode(secret)}),
            Material::Rsa(pair, _) => {
                let public = rsa::PublicKeyComponents::<Vec<u8>>::from(pair.public_key());
                json!({"kty": "RSA", "n": encode(public.n), "e": encode(public.e)})
            }
            Material::Curve(pair, name) => {
                let point = &pair.public_key().as_ref()[1..];
                let (x, y) = point.split_at(point.len() / 2);
                json!({"kty": "EC", "crv": name, "x": encode(x), "y": encode(y)})
            }
            Material::Edwards(pair) => {
                json!({"kty": "OKP", "crv": "Ed25519", "x": encode(pair.public_key())})
            }
        };
        overlay(
            numbers,
            json!({"kid": self.id, "alg": format!("{:?}", self.algorithm), "use": "sig"}),
        )
    }

    fn sign(&self, message: &[u8]) -> Vec<u8> {
        let random = SystemRandom::new();
        match &self.material {
            Material::Secret(secret, hash) => {
                hmac::sign(&hmac::Key::new(*hash, secret.as_bytes()), message).as_ref().to_vec()
            }
            Material::Rsa(pair, padding) => {
                let mut signature = vec![0; pair.public_modulus_len()];
                pair.sign(*padding, &random, message, &mut signature).expect(SIGNS);
                signature
            }
            Material::Curve(pair, _) => pair.sign(&random, message).expect(SIGNS).as_ref().to_vec(),
            Material::Edwards(pair) => pair.sign(message).as_ref().to_vec(),
        }
    }
}

/// A JWKS document.
pub fn key_set<'a>(keys: impl IntoIterator<Item = &'a Key>) -> String {
    json!({"keys": keys.into_iter().map(Key::jwk).collect::<Vec<_>>()}).to_string()
}

/// Seconds since the Unix epoch.
pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

fn overlay(mut base: Value, changes: Value) -> Value {
    if let (Value::Object(fields), Value::Object(changes)) = (&mut base, changes) {
        fields.extend(changes);
        fields.retain(|_, value| !value.is_null());
    }
    base
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

fn random_text(letters: usize) -> String {
    std::iter::repeat_with(fastrand::alphabetic).take(letters).collect()
}
