//! Kubernetes Gateway API manifests, turned into a configuration.
//!
//! Whatever cannot be carried over becomes a [`Note`]. A match is never widened, and a rule that
//! cannot be followed answers 500.

mod backends;
mod filters;
mod guards;
mod listeners;
mod manifests;
mod matches;
mod notes;
mod routes;
mod spec;
mod yaml;

use std::path::{Path, PathBuf};

use edge_limiter_config::{Config, Endpoint, Flags, Problem};
use serde::Serialize;

pub use crate::notes::Note;
use crate::{backends::Backends, listeners::Listeners, manifests::Manifests, notes::Notes};

#[derive(Default)]
pub struct Options {
    /// Needed when the manifests have several.
    pub gateway: Option<String>,
    /// The Gateway's listeners to serve. Empty for all.
    pub listeners: Vec<String>,
    /// Services by name, with the endpoints to use in place of their names in the cluster.
    pub backends: Vec<(String, Endpoint)>,
}

#[derive(Serialize)]
pub struct Imported {
    /// YAML, which starts with the notes as comments.
    pub config: String,
    pub notes: Vec<Note>,
}

/// Each file comes with its text.
pub fn gateway_api(files: &[(PathBuf, String)], options: &Options) -> Result<Imported, Problem> {
    let mut notes = Notes::default();
    let manifests = Manifests::read(files, &mut notes)?;
    let listeners = Listeners::new(&manifests, options, &mut notes)?;
    let mut backends = Backends::new(&manifests, options);
    let routes = routes::convert(&manifests, &listeners, &mut backends, &mut notes);
    let upstreams = backends.into_upstreams()?;
    let notes = notes.finish();
    if routes.is_empty() {
        let causes: String = notes.iter().map(|note| format!("; {note}")).collect();
        return Err(mistake(format!("there is no HTTPRoute or GRPCRoute to import{causes}")));
    }
    let config = yaml::document(&notes, &listeners.settings(), &upstreams, &routes);
    validate(&config).map_err(|cause| mistake(format!("the result is not valid: {cause}")))?;
    Ok(Imported { config, notes })
}

fn validate(config: &str) -> Result<(), String> {
    let parsed = Config::parse(config, Path::new(""), Flags::default());
    parsed.map(drop).map_err(|problem| problem.message)
}

fn mistake(message: String) -> Problem {
    Problem { file: None, line: None, message }
}

/// `wanted` as a name that the configuration takes, numbered if `is_taken` says so.
fn unique_name(wanted: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' };
    let stem: String = wanted.chars().map(plain).take(56).collect();
    let numbered = (2..).map(|number| format!("{stem}_{number}"));
    [stem.clone()].into_iter().chain(numbered).find(|name| !is_taken(name)).unwrap_or(stem)
}
