//! The dashboard's files, and the recent past that it plots.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use axum::{Json, Router, http::header::CONTENT_TYPE, routing::get};
use edge_limiter_control::Control;
use edge_limiter_gateway::Volume;
use edge_limiter_limits::Moment;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::MissedTickBehavior;

use crate::access::Operator;

const FILES: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/style.css", "text/css", include_str!("style.css")),
    ("/app.js", "text/javascript", include_str!("app.js")),
    ("/plot.js", "text/javascript", include_str!("plot.js")),
];
const SECONDS_PLOTTED: usize = 300;
const SECONDS_RANKED: usize = 60;
/// Of each second's orgs and sources, and of the whole minute's.
const KEPT: usize = 50;
const SHOWN: usize = 8;

/// Totals since the start.
#[derive(Clone, Serialize)]
struct Sample {
    at: Moment,
    passed: u64,
    dropped: u64,
    answered: u64,
    forwarded: u64,
    refused: u64,
    unauthorized: u64,
    failed: u64,
}

type Ranking = Vec<(String, Volume)>;

#[derive(Default)]
struct Recent {
    samples: VecDeque<Sample>,
    /// The orgs and the sources of each second.
    busiest: VecDeque<[Ranking; 2]>,
}

#[derive(Serialize)]
struct Live {
    samples: VecDeque<Sample>,
    orgs: Ranking,
    sources: Ranking,
}

/// The files hold no data, so they need no token.
pub(crate) fn router(control: Arc<Control>) -> Router<Arc<Control>> {
    let recent = Arc::new(Mutex::new(Recent::default()));
    tokio::spawn(follow(control, recent.clone()));
    let live =
        Router::new().route("/live", get(async move |_: Operator| Json(recent.lock().live())));
    FILES.into_iter().fold(live, |router, (path, kind, text)| {
        router.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)))
    })
}

async fn follow(control: Arc<Control>, recent: Arc<Mutex<Recent>>) {
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        seconds.tick().await;
        let (requests, packets) =
            (control.gateway().stats(), control.packets().unwrap_or_default());
        let busiest = control.gateway().take_busiest();
        let recent = &mut *recent.lock();
        recent.samples.push_back(Sample {
            at: control.store().now(),
            passed: packets.passed + packets.would_drop,
            dropped: packets.dropped,
            answered: packets.answered,
            forwarded: requests.forwarded,
            refused: requests.refused,
            unauthorized: requests.unauthorized,
            failed: requests.failed,
        });
        recent.busiest.push_back([rank(busiest.orgs, KEPT), rank(busiest.sources, KEPT)]);
        recent.samples.drain(..recent.samples.len().saturating_sub(SECONDS_PLOTTED + 1));
        recent.busiest.drain(..recent.busiest.len().saturating_sub(SECONDS_RANKED));
    }
}

impl Recent {
    fn live(&self) -> Live {
        let [orgs, sources] = [0, 1].map(|kind| {
            let mut totals = BTreeMap::<_, Volume>::new();
            let seconds = self.busiest.iter().flat_map(|second| &second[kind]);
            seconds.for_each(|(name, volume)| totals.entry(name).or_default().add(*volume));
            rank(totals, SHOWN)
        });
        Live { samples: self.samples.clone(), orgs, sources }
    }
}

fn rank(volumes: BTreeMap<impl ToString, Volume>, most: usize) -> Ranking {
    let mut ranked: Vec<_> = volumes.into_iter().collect();
    ranked.sort_by_key(|(_, volume)| Reverse(volume.requests));
    ranked.into_iter().take(most).map(|(name, volume)| (name.to_string(), volume)).collect()
}
