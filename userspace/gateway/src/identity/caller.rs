//! A verified caller, with everything that a request needs from it worked out once.

use edge_limiter_limits::{Moment, Subject};
use http::HeaderValue;
use x509_parser::x509::AttributeTypeAndValue;

use crate::{API_KEY_ISSUER, ApiKey};

const LONGEST_NAME: usize = 1024;

pub(crate) struct Caller {
    pub(crate) user: Subject,
    pub(crate) org: Option<Subject>,
    pub(crate) api_key: Option<Subject>,
    pub(crate) user_header: HeaderValue,
    pub(crate) org_header: Option<HeaderValue>,
    pub(crate) plan: Option<HeaderValue>,
    pub(crate) scopes: Vec<String>,
    /// The claims that limits count by.
    pub(crate) claims: Vec<(String, Subject)>,
    pub(crate) expires: Moment,
}

impl Caller {
    /// `None` unless the upstream would read each name exactly as it is counted here.
    pub(super) fn new(issuer: &str, org: Option<&str>, user: &str) -> Option<Self> {
        Some(Self {
            user_header: header_for(user)?,
            org_header: match org {
                Some(org) => Some(header_for(org)?),
                None => None,
            },
            user: Subject::user(issuer, org, user),
            org: org.map(Subject::org),
            api_key: None,
            plan: None,
            scopes: Vec::new(),
            claims: Vec::new(),
            expires: Moment(u64::MAX),
        })
    }

    /// A key with no user is a user of its own.
    pub(crate) fn of_key(key: ApiKey) -> Option<Self> {
        let subject = Subject::api_key(&key.org, &key.id);
        let holder =
            Self::new(API_KEY_ISSUER, Some(&key.org), key.user.as_ref().unwrap_or(&key.id))?;
        Some(Self {
            user: if key.user.is_some() { holder.user } else { subject.clone() },
            api_key: Some(subject),
            plan: key.plan.as_deref().and_then(header_for),
            scopes: key.scopes,
            expires: key.expires.unwrap_or(holder.expires),
            ..holder
        })
    }

    pub(crate) fn of_certificate(der: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let text = |name: Option<&AttributeTypeAndValue>| Some(name?.as_str().ok()?.to_owned());
        let subject = certificate.subject();
        let (user, org) =
            (text(subject.iter_common_name().next())?, text(subject.iter_organization().next()));
        let expires =
            Moment::from_seconds(certificate.validity().not_after.timestamp().try_into().ok()?);
        Some(Self {
            expires,
            ..Self::new(&certificate.issuer().to_string(), org.as_deref(), &user)?
        })
    }

    pub(crate) fn user_name(&self) -> &str {
        str::from_utf8(self.user_header.as_bytes()).unwrap_or_default()
    }

    pub(crate) fn org_name(&self) -> Option<&str> {
        str::from_utf8(self.org_header.as_ref()?.as_bytes()).ok()
    }
}

pub(super) fn header_for(name: &str) -> Option<HeaderValue> {
    let is_plain = (1..=LONGEST_NAME).contains(&name.len())
        && name.trim() == name
        && !name.contains(char::is_control);
    is_plain.then(|| HeaderValue::from_bytes(name.as_bytes()).ok())?
}
