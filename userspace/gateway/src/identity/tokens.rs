//! Bearer tokens: verified once, then remembered until they expire or their key is withdrawn.

use std::{hash::BuildHasher, sync::Arc};

use edge_limiter_config::{Auth, Issuer, KeySource, Located, Problem};
use edge_limiter_limits::{Key, Micros, Moment};
use foldhash::fast::RandomState;
use http::header::AUTHORIZATION;
use jsonwebtoken::DecodingKey;
use quick_cache::{Weighter, sync::Cache};

use super::{
    Caller,
    claims::Expected,
    introspection::Introspector,
    invalid,
    jwks::{KeySet, Origin},
    jwt::Unverified,
    keys::{KeyRing, SigningKey},
    provider::{Address, Provider},
};
use crate::{Setup, refusal::Refusal};

/// Room for about 200,000 tokens of the usual size.
const CACHE_BYTES: u64 = 256 << 20;
const BYTES_BESIDES_TOKEN: usize = 600;

/// What the `auth` section's files and secrets hold.
pub(crate) struct Credentials {
    issuers: Vec<(Located<Issuer>, Arc<KeyRing>)>,
    introspector: Option<Introspector>,
}

pub(crate) struct Authenticator {
    setup: Arc<Setup>,
    /// One for each issuer. Those whose keys are local have none.
    providers: Vec<Option<Arc<Provider>>>,
    counted: Vec<Key>,
    /// By a keyed hash, so that a guess is never compared byte by byte with a real token.
    verified: Cache<u64, Arc<Verified>, BySize, RandomState>,
    hasher: RandomState,
}

struct Verified {
    token: Box<[u8]>,
    caller: Arc<Caller>,
    signer: Option<Arc<SigningKey>>,
}

#[derive(Clone)]
struct BySize;

impl Credentials {
    pub(crate) fn load(auth: &Auth, warnings: &mut Vec<String>) -> Result<Self, Problem> {
        let issuers: Vec<_> =
            auth.jwt.iter().map(|issuer| (issuer.clone(), Arc::<KeyRing>::default())).collect();
        for (issuer, ring) in &issuers {
            warnings.extend(read_local_keys(issuer, ring)?);
        }
        Ok(Self {
            issuers,
            introspector: auth.introspection.as_deref().map(Introspector::new).transpose()?,
        })
    }

    pub(crate) fn refresh_files(&self) -> impl Iterator<Item = Result<(), Problem>> {
        self.issuers.iter().map(|(issuer, ring)| read_local_keys(issuer, ring).map(drop))
    }
}

impl Authenticator {
    /// Fetched keys are carried over, so a reload during a provider's outage loses none.
    pub(crate) fn new(setup: &Arc<Setup>, earlier: Option<&Self>) -> Self {
        let providers = setup.config.auth.jwt.iter().map(|issuer| {
            let address = match issuer.keys() {
                KeySource::JwksUrl(url) => Address::Keys(url.to_owned()),
                KeySource::Discovery(url) => Address::Issuer(url.to_owned()),
                _ => return None,
            };
            let known = earlier
                .and_then(|earlier| earlier.providers().find(|known| known.address == address));
            Some(known.unwrap_or_else(|| Provider::new(address).into()))
        });
        let keys = setup.config.limits.iter().flat_map(|limit| &limit.per);
        Self {
            setup: setup.clone(),
            providers: providers.collect(),
            counted: keys.filter(|key| matches!(key, Key::Claim(_))).cloned().collect(),
            verified: Cache::with(
                200_000,
                CACHE_BYTES,
                BySize,
                RandomState::default(),
                Default::default(),
            ),
            hasher: RandomState::default(),
        }
    }

    pub(crate) fn providers(&self) -> impl Iterator<Item = Arc<Provider>> {
        self.providers.iter().flatten().cloned()
    }

    pub(super) fn remembered(&self, token: &[u8], now: Moment) -> Option<Arc<Caller>> {
        let verified = self.verified.get(&self.hasher.hash_one(token))?;
        (*verified.token == *token && verified.holds(now)).then(|| verified.caller.clone())
    }

    pub(super) async fn verify(&self, token: &[u8], now: Moment) -> Result<Arc<Caller>, Refusal> {
        let text = str::from_utf8(token).unwrap_or_default();
        let jwt = Unverified::parse(text);
        let issuer = jwt.as_ref().and_then(|jwt| self.issuer_of(jwt));
        let (caller, signer) = match (jwt, issuer, &self.setup.credentials.introspector) {
            (Some(jwt), Some(issuer), _) => self.verify_jwt(&jwt, issuer, now).await?,
            (_, _, Some(introspector)) if !text.is_empty() => {
                (self.introspect(introspector, text, now).await?, None)
            }
            (Some(_), ..) => return Err(invalid("The token's issuer is not trusted.")),
            (None, ..) => {
                let keys = self.setup.config.auth.api_keys.as_ref();
                return Err(invalid(match keys.map(|keys| &keys.header) {
                    None => "The token is not a well-formed JWT.".to_owned(),
                    Some(name) if name == AUTHORIZATION => {
                        "The token is no JWT and no valid API key.".to_owned()
                    }
                    Some(name) => {
                        format!("The token is not a well-formed JWT. An API key goes in `{name}`.")
                    }
                }));
            }
        };
        let caller = Arc::new(caller);
        let verified = Verified { token: token.into(), caller: caller.clone(), signer };
        self.verified.insert(self.hasher.hash_one(token), verified.into());
        Ok(caller)
    }

    pub(crate) fn prune(&self, now: Moment) {
        self.verified.retain(|_, verified| verified.holds(now));
    }

    /// An entry that names no issuer takes the tokens that no other does.
    fn issuer_of(&self, jwt: &Unverified) -> Option<usize> {
        let having = |name| {
            self.setup
                .credentials
                .issuers
                .iter()
                .position(|(entry, _)| entry.issuer.as_deref() == name)
        };
        having(jwt.claims["iss"].as_str()).or_else(|| having(None))
    }

    async fn verify_jwt(
        &self,
        jwt: &Unverified<'_>,
        index: usize,
        now: Moment,
    ) -> Result<(Caller, Option<Arc<SigningKey>>), Refusal> {
        let ((entry, local_keys), provider) =
            (&self.setup.credentials.issuers[index], self.providers[index].as_ref());
        let signer =
            jwt.signer(provider.map_or(local_keys, |provider| &provider.ring), provider).await?;
        if jwt.claims["exp"].is_null() {
            return Err(invalid("The token has no exp claim."));
        }
        let issuer = entry.issuer.as_deref().unwrap_or_default();
        let expected = Expected {
            issuer,
            audience: &entry.audience,
            names: &entry.claims,
            leeway: entry.leeway,
            counted: &self.counted,
        };
        expected.check_audience(&jwt.claims)?;
        Ok((expected.caller(&jwt.claims, now)?, Some(signer)))
    }

    async fn introspect(
        &self,
        introspector: &Introspector,
        token: &str,
        now: Moment,
    ) -> Result<Caller, Refusal> {
        let (answer, settings) = (introspector.answer(token, now).await?, &introspector.settings);
        if answer.claims["active"] != true {
            return Err(invalid("The token is not active."));
        }
        if answer.is_about_refresh_token() {
            return Err(invalid("This is a refresh token; send an access token."));
        }
        let expected = Expected {
            issuer: &settings.url,
            audience: &settings.audience,
            names: &settings.claims,
            leeway: Micros::ZERO,
            counted: &self.counted,
        };
        expected.check_audience(&answer.claims)?;
        let caller = expected.caller(&answer.claims, now)?;
        Ok(Caller { expires: caller.expires.min(answer.at + settings.cache), ..caller })
    }
}

impl Verified {
    fn holds(&self, now: Moment) -> bool {
        now < self.caller.expires && self.signer.as_ref().is_none_or(|key| !key.is_withdrawn())
    }
}

impl Weighter<u64, Arc<Verified>> for BySize {
    fn weight(&self, _: &u64, verified: &Arc<Verified>) -> u64 {
        (verified.token.len() + BYTES_BESIDES_TOKEN) as u64
    }
}

/// Returns a line for each key that was skipped.
fn read_local_keys(issuer: &Located<Issuer>, ring: &KeyRing) -> Result<Vec<String>, Problem> {
    let only = |key| KeySet { keys: vec![key], skipped: Vec::new() };
    let (name, set) = match issuer.keys() {
        KeySource::Secret(secret) => {
            let secret = secret.reveal()?;
            let key =
                DecodingKey::from_secret(secret.as_bytes()).map_err(|error| error.to_string());
            ("`secret`".to_owned(), key.map(|key| only(SigningKey::new(None, None, key, &secret))))
        }
        KeySource::KeyFile(path) => (
            path.display().to_string(),
            SigningKey::from_pem(&path.read()?).map(only).map_err(str::to_owned),
        ),
        KeySource::JwksFile(path) => {
            (path.display().to_string(), KeySet::parse(path.read()?.as_bytes(), Origin::File))
        }
        KeySource::JwksUrl(_) | KeySource::Discovery(_) => return Ok(Vec::new()),
    };
    let set = set.map_err(|cause| issuer.problem(format!("cannot use {name}: {cause}")))?;
    ring.replace(set.keys);
    Ok(set.skipped.iter().map(|key| format!("{name}: {key}")).collect())
}
