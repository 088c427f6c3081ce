//! Keeps the gateway's episodes of refusals, each with where its numbers came from at the time.

use std::{collections::BTreeMap, ops::Range};

use edge_limiter_gateway::Episode;
use edge_limiter_limits::{Micros, Moment};
use edge_limiter_store::{Journal, Retention, Store};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Control, Error, control::State, provenance::Layer};

/// How soon another node can explain a refusal.
const FLUSH_EVERY: Micros = Micros::SECOND;
/// With nothing to write, old entries are still dropped this often.
const TRIM_EVERY: Micros = Micros::HOUR;
/// A search reads ever larger pages, so that the usual one reads little.
const FIRST_PAGE: usize = 50;
const LARGEST_PAGE: usize = 2000;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Refused {
    #[serde(flatten)]
    pub episode: Episode,
    /// The statements that gave the limit its numbers and mode, the strongest first.
    pub sources: Vec<Layer>,
}

pub(crate) struct History {
    /// For signed-in callers and for anonymous ones, who must not displace them.
    journals: [Journal; 2],
    /// The sources of the episodes that can still grow.
    open: BTreeMap<String, Vec<Layer>>,
    flushed_at: Moment,
}

/// The latest first.
#[derive(Default)]
pub(crate) struct Found {
    pub(crate) refusals: Vec<Refused>,
    pub(crate) lacks_other_nodes: bool,
}

impl History {
    pub(crate) fn new(store: &Store) -> Self {
        let journals = ["refusals", "anonymous-refusals"].map(|name| store.journal(name));
        Self { journals, open: BTreeMap::new(), flushed_at: store.now() }
    }
}

impl Control {
    /// Call it before the numbers change, so that refusals are explained by those of their time.
    pub(crate) async fn collect_refusals(&self, state: &State) {
        let episodes = self.gateway.take_episodes();
        if episodes.is_empty() {
            return;
        }
        let history = &mut *self.history.lock().await;
        history.open =
            history.open.split_off(&Episode::first_key_at(self.store.now() - Micros::MINUTE));
        for episode in episodes {
            let Some((key, _)) = Episode::key_of(&episode.request_id) else { continue };
            let sources = history
                .open
                .entry(key.clone())
                .or_insert_with(|| state.provenance(&episode))
                .clone();
            let journal = &mut history.journals[usize::from(episode.is_anonymous())];
            serde_json::to_string(&Refused { episode, sources })
                .into_iter()
                .for_each(|json| journal.put(key.clone(), json));
        }
    }

    pub(crate) async fn save_refusals(&self, at_once: bool) -> Result<(), Error> {
        let (settings, now) = (self.state.lock().await.config.telemetry.refusals, self.store.now());
        let history = &mut *self.history.lock().await;
        let age = now - history.flushed_at;
        if age < FLUSH_EVERY && !at_once
            || age < TRIM_EVERY && !history.journals.iter().any(Journal::has_waiting)
        {
            return Ok(());
        }
        history.flushed_at = now;
        let retention = Retention {
            most: settings.max_entries.get().into(),
            from: Episode::first_key_at(now - settings.keep),
        };
        for journal in
            history.journals.iter_mut().filter(|journal| journal.has_waiting() || age >= TRIM_EVERY)
        {
            journal.flush(&retention).await?;
        }
        Ok(())
    }

    /// Up to `most` of the episodes with keys in `keys` that are `wanted`.
    pub(crate) async fn find_refusals(
        &self,
        keys: Range<String>,
        most: usize,
        wanted: impl Fn(&Episode) -> bool,
    ) -> Result<Found, Error> {
        self.collect_refusals(&*self.state.lock().await).await;
        let mut found = Found::default();
        for journal in 0..2 {
            let (mut keys, before) = (keys.clone(), found.refusals.len());
            let mut size = most.clamp(FIRST_PAGE, LARGEST_PAGE);
            while found.refusals.len() - before < most {
                let page =
                    self.history.lock().await.journals[journal].read(keys.clone(), size).await?;
                found.lacks_other_nodes |= !page.is_whole;
                let refusals = page
                    .entries
                    .iter()
                    .filter_map(|(_, json)| serde_json::from_str::<Refused>(json).ok());
                found.refusals.extend(refusals.filter(|refused| wanted(&refused.episode)));
                let Some((last, _)) = page.entries.get(size - 1) else { break };
                keys.end.clone_from(last);
                size = LARGEST_PAGE.min(4 * size);
            }
        }
        found.refusals.sort_by_key(|refused| std::cmp::Reverse(refused.episode.last));
        found.refusals.truncate(most);
        Ok(found)
    }
}

impl Found {
    pub(crate) fn notes(&self) -> Vec<String> {
        let note = "Redis is out of reach, so other nodes' refusals are missing.";
        self.lacks_other_nodes.then(|| note.to_owned()).into_iter().collect()
    }
}
