//! The callers' count beside the fleet's, settled after every event.

use std::{collections::BTreeMap, fmt};

use anyhow::{Result, ensure};

use crate::{
    callers::{Org, Tally},
    event::Event,
    fleet::Fleet,
};

#[derive(Default)]
pub(crate) struct Ledger {
    /// What `usage` said of each org at the last audit.
    used: [u64; Org::ALL.len()],
    entries: BTreeMap<Event, Vec<Entry>>,
    faults: usize,
}

/// One round, with the orgs taken together.
#[derive(Clone, Copy, Default)]
pub(crate) struct Entry {
    pub(crate) served: u64,
    refused: u64,
    unanswered: u64,
    /// What `usage` rose by, less what was served.
    pub(crate) miscounted: i64,
}

impl Ledger {
    /// No request may be under way. Faults are printed at once, and fail the [`Self::verdict`].
    pub(crate) fn audit(
        &mut self,
        event: Event,
        tallies: impl IntoIterator<Item = (Org, Tally)>,
        fleet: &Fleet,
    ) -> Result<Entry> {
        let mut entry = Entry::default();
        for (org, Tally { served, refused, unanswered, mut failures }) in tallies {
            let used = fleet.used(org, "monthly")?;
            let miscounted = used as i64 - (self.used[org as usize] + served) as i64;
            self.used[org as usize] = used;

            let (least, most) = event.tolerance(org).into_inner();
            let allowed = least..=most + unanswered as i64;
            if !allowed.contains(&miscounted) {
                failures.push(format!("usage is off by {miscounted}, outside {allowed:?}"));
            }
            if served == 0 || (org == Org::Greedy && refused == 0) {
                failures.push(format!("{served} were served and {refused} refused"));
            }
            for failure in &failures {
                println!("FAULT in the {event}, for the {org:?} org: {failure}");
            }
            self.faults += failures.len();
            entry.served += served;
            entry.refused += refused;
            entry.unanswered += unanswered;
            entry.miscounted += miscounted;
        }
        self.entries.entry(event).or_default().push(entry);
        Ok(entry)
    }

    pub(crate) fn verdict(&self) -> Result<()> {
        ensure!(self.faults == 0, "there were {} faults: see the lines marked FAULT", self.faults);
        Ok(())
    }
}

impl fmt::Display for Ledger {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            out,
            "event     rounds    served   refused  unanswered  miscounted: least  most   all"
        )?;
        for (event, entries) in &self.entries {
            let total = |count: fn(&Entry) -> u64| entries.iter().map(count).sum::<u64>();
            let miscounts = || entries.iter().map(|entry| entry.miscounted);
            writeln!(
                out,
                "{event:9} {:6} {:9} {:9} {:11} {:+18} {:+5} {:+5}",
                entries.len(),
                total(|entry| entry.served),
                total(|entry| entry.refused),
                total(|entry| entry.unanswered),
                miscounts().min().unwrap_or(0),
                miscounts().max().unwrap_or(0),
                miscounts().sum::<i64>()
            )?;
        }
        writeln!(out, "usage counts {} in all", self.used.iter().sum::<u64>())
    }
}
