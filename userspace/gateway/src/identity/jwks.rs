//! Reads key sets (RFC 7517) as providers really publish them.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, DecodingKey};
use serde::Deserialize;
use serde_json::Value;

use super::keys::SigningKey;

pub(super) struct KeySet {
    pub(super) keys: Vec<SigningKey>,
    /// Each key that cannot verify tokens, and why.
    pub(super) skipped: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    File,
    /// Anyone can fetch it, so a secret in it is no secret.
    Published,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Jwk {
    kty: String,
    kid: Option<String>,
    alg: Option<String>,
    r#use: Option<String>,
    key_ops: Option<Vec<String>>,
    crv: String,
    n: String,
    e: String,
    x: String,
    y: String,
    k: String,
}

impl KeySet {
    /// Fails only if no key is usable.
    pub(super) fn parse(text: &[u8], origin: Origin) -> Result<Self, String> {
        let document: Value =
            serde_json::from_slice(text).map_err(|error| format!("it is not JSON: {error}"))?;
        let entries =
            document["keys"].as_array().ok_or("it has no `keys` list, so it is no JWKS")?;
        let mut set = Self { keys: Vec::new(), skipped: Vec::new() };
        for entry in entries {
            match read(entry, origin) {
                Ok(key) => set.keys.push(key),
                Err(cause) => set.skipped.push(format!("skipped key {}: {cause}", entry["kid"])),
            }
        }
        if set.keys.is_empty() {
            return Err([&["it has no usable key".to_owned()], &set.skipped[..]]
                .concat()
                .join("; "));
        }
        Ok(set)
    }
}

fn read(entry: &Value, origin: Origin) -> Result<SigningKey, String> {
    let jwk = Jwk::deserialize(entry).map_err(|error| error.to_string())?;
    let verifies = jwk
        .key_ops
        .as_ref()
        .is_none_or(|operations| operations.iter().any(|name| name == "verify"));
    if !verifies || jwk.r#use.as_ref().is_some_and(|purpose| purpose != "sig") {
        return Err("it is not for signatures".to_owned());
    }
    let (key, implied) = match (jwk.kty.as_str(), jwk.crv.as_str()) {
        ("RSA", _) => match number(&jwk.n)? {
            modulus if modulus.len() < 256 => {
                return Err(format!("its {} bits are fewer than 2048", modulus.len() * 8));
            }
            modulus => (DecodingKey::from_rsa_raw_components(&modulus, &number(&jwk.e)?), None),
        },
        ("EC", "P-256") => (point(&jwk, 32)?, Some(Algorithm::ES256)),
        ("EC", "P-384") => (point(&jwk, 48)?, Some(Algorithm::ES384)),
        ("OKP", "Ed25519") => (DecodingKey::from_ed_der(&bytes(&jwk.x)?), Some(Algorithm::EdDSA)),
        ("oct", _) if origin == Origin::File => {
            (DecodingKey::from_secret(&bytes(&jwk.k)?).map_err(|error| error.to_string())?, None)
        }
        (kind, curve) => {
            return Err(format!(
                "its type {:?} is not supported",
                format!("{kind} {curve}").trim()
            ));
        }
    };
    let stated = jwk.alg.as_deref().map(|name| {
        algorithm_named(name).ok_or_else(|| format!("its algorithm {name:?} is not supported"))
    });
    Ok(SigningKey::new(jwk.kid, stated.transpose()?.or(implied), key, &entry.to_string()))
}

pub(super) fn algorithm_named(name: &str) -> Option<Algorithm> {
    // RFC 9864 gave EdDSA on this curve a name of its own.
    if name == "Ed25519" { Some(Algorithm::EdDSA) } else { name.parse().ok() }
}

/// Some providers pad their base64, or use the standard alphabet.
fn bytes(text: &str) -> Result<Vec<u8>, String> {
    let text = text.trim_end_matches('=').replace('+', "-").replace('/', "_");
    URL_SAFE_NO_PAD
        .decode(text)
        .ok()
        .filter(|bytes| !bytes.is_empty())
        .ok_or_else(|| "a part is missing, or not base64".to_owned())
}

/// Java's integers bring a leading zero.
fn number(text: &str) -> Result<Vec<u8>, String> {
    Ok(bytes(text)?.into_iter().skip_while(|&byte| byte == 0).collect())
}

/// SEC 1's uncompressed form, whose coordinates have a fixed size.
fn point(jwk: &Jwk, size: usize) -> Result<DecodingKey, String> {
    let mut point = vec![4];
    for coordinate in [number(&jwk.x)?, number(&jwk.y)?] {
        let zeros = size.checked_sub(coordinate.len()).ok_or("its point is not on its curve")?;
        point.extend(std::iter::repeat_n(0, zeros).chain(coordinate));
    }
    Ok(DecodingKey::from_ec_der(&point))
}
