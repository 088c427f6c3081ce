//! What `set` saves. Changes stack, so that a temporary one ends in whatever held before it.

use edge_limiter_limits::{Mode, Moment, Numbers};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub numbers: Numbers,
    pub mode: Option<Mode>,
    pub reason: Option<String>,
    pub at: Moment,
    pub until: Option<Moment>,
}

/// The changes to one thing, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Changes(pub(crate) Vec<Change>);

impl Change {
    pub(crate) fn has_ended(&self, now: Moment) -> bool {
        self.until.is_some_and(|until| until <= now)
    }
}

impl Changes {
    /// Adds `new`, and drops from the earlier changes whatever can never show again.
    pub(crate) fn push(&mut self, new: Change) {
        for old in &mut self.0 {
            if new.until.is_none_or(|until| old.until.is_some_and(|old| old <= until)) {
                old.numbers = without(old.numbers, new.numbers);
                old.mode.take_if(|_| new.mode.is_some());
            }
        }
        self.0.retain(|old| {
            !old.has_ended(new.at) && (!old.numbers.is_empty() || old.mode.is_some())
        });
        self.0.push(new);
    }

    pub(crate) fn numbers(&self) -> Numbers {
        self.0.iter().fold(Numbers::default(), |below, change| change.numbers.over(below))
    }

    /// The latest mode, and when it was set.
    pub(crate) fn mode(&self) -> Option<(Moment, Mode)> {
        self.0.iter().rev().find_map(|change| Some((change.at, change.mode?)))
    }

    pub(crate) fn next_end(&self) -> Option<Moment> {
        self.0.iter().filter_map(|change| change.until).min()
    }

    /// When nothing is left, unless some change is for good.
    pub(crate) fn last_end(&self) -> Option<Moment> {
        self.0.iter().try_fold(Moment::default(), |last, change| Some(last.max(change.until?)))
    }
}

/// What is left of `numbers` beneath `restated`.
pub(crate) fn without(numbers: Numbers, restated: Numbers) -> Numbers {
    Numbers {
        rate: numbers.rate.filter(|_| restated.rate.is_none()),
        burst: numbers.burst.filter(|_| restated.burst.is_none()),
        quota: numbers.quota.filter(|_| restated.quota.is_none()),
        concurrency: numbers.concurrency.filter(|_| restated.concurrency.is_none()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(rate: Option<&str>, burst: Option<u64>, until: Option<u64>) -> Change {
        let rate = rate.map(|rate| rate.parse().unwrap());
        let numbers = Numbers { rate, burst, ..Numbers::default() };
        Change { numbers, mode: None, reason: None, at: Moment(0), until: until.map(Moment) }
    }

    fn at(changes: &Changes, now: u64) -> String {
        let live = changes.0.iter().filter(|change| !change.has_ended(Moment(now)));
        Changes(live.cloned().collect()).numbers().to_string()
    }

    #[test]
    fn a_temporary_change_ends_in_what_held_before() {
        let mut changes = Changes::default();
        changes.push(change(Some("10/s"), Some(20), None));
        changes.push(change(Some("50/s"), None, Some(100)));
        changes.push(change(None, Some(30), None));
        assert_eq!(at(&changes, 99), "50/s, burst 30");
        assert_eq!(at(&changes, 100), "10/s, burst 30");
        assert_eq!((changes.next_end(), changes.last_end()), (Some(Moment(100)), None));
    }

    #[test]
    fn changes_that_cannot_show_again_are_dropped() {
        let mut changes = Changes::default();
        (1..100).for_each(|until| changes.push(change(Some("50/s"), None, Some(until))));
        assert_eq!((changes.0.len(), changes.last_end()), (1, Some(Moment(99))));
        changes.push(change(Some("10/s"), None, None));
        assert_eq!((changes.0.len(), at(&changes, 0).as_str()), (1, "10/s"));
    }
}
