//! Asking Redis about the charges that no lease covers.
//!
//! That is one atomic step, unless a cluster has them in different hash slots. Then the narrowest
//! go first and are given back if a later one refuses: a crash in between loses units, never makes any.

use std::cmp::Reverse;

use edge_limiter_limits::Moment;
use smallvec::{SmallVec, smallvec};
use tokio::time::Instant;

use super::{Fleet, claim::Claim};
use crate::{
    Charge, Error, HeldSlots,
    charge::Family,
    redis::{Answer, Line, Operation, Request},
};

pub(super) struct Verdict {
    pub(super) at: Moment,
    pub(super) admitted: bool,
    /// One for each charge, or `None` for one that a lease covers.
    pub(super) answers: SmallVec<[Option<Answer>; 4]>,
    pub(super) slots: Option<HeldSlots>,
}

/// A charge to ask about: its position, its hash slot and its line.
type Question<'a> = (usize, u16, Line<'a>);

/// Gives back what the first hash slots took, unless it is told that the request is admitted.
struct Taken<'a> {
    fleet: &'a Fleet,
    refunds: Vec<Request>,
}

impl Verdict {
    /// Whether the request would be admitted but for units that leases hold.
    pub(super) fn is_contended(&self, charges: &[Charge]) -> bool {
        let is_open = |(charge, answer): (&Charge, &Option<Answer>)| {
            answer.is_none_or(|Answer { outcome, held }| {
                outcome.fits || !charge.blocks || held > 0 && charge.cost <= outcome.remaining()
            })
        };
        !self.admitted && charges.iter().zip(&self.answers).all(is_open)
    }
}

impl Fleet {
    /// `None` if the question was stale, and nothing is charged.
    pub(super) async fn ask(
        &self,
        claim: &Claim<'_>,
        deadline: Instant,
    ) -> Result<Option<Verdict>, Error> {
        let slot_id = [fastrand::u64(..1 << 53)];
        let questions = self.questions(claim, &slot_id);
        // The slots are owned before they are asked for, so a client that hangs up leaks none.
        let seats = questions.iter().filter(|(.., line)| line.family == Family::Slots);
        let seats: Vec<_> =
            seats.map(|&(.., line)| self.link.request(Operation::ReleaseSlot, [line])).collect();
        let slots = (!seats.is_empty()).then(|| HeldSlots::in_redis(self, slot_id[0], seats));

        let answers = smallvec![None; claim.charges.len()];
        let mut verdict = Verdict { at: Moment::default(), admitted: true, answers, slots };
        let mut taken = Taken { fleet: self, refunds: Vec::new() };
        let mut answered = 0;
        for group in questions.chunk_by(|a, b| a.1 == b.1) {
            // After a refusal the rest are only looked at, since one of them may have a longer wait.
            let operation = if verdict.admitted { Operation::Decide } else { Operation::Peek };
            let request = self.link.request(operation, group.iter().map(|&(.., line)| line));
            let reply = self.link.send(request.not_after(claim.not_after), deadline).await?;
            if reply.is_stale {
                return Ok(None);
            } else if reply.answers.len() != group.len() {
                return Err(Error::Reply);
            }
            (verdict.at, verdict.admitted) = (reply.at, reply.admitted);
            answered += group.len();
            for (&(index, _, line), answer) in group.iter().zip(reply.answers) {
                // Of a charge's two counts, the tighter speaks for it.
                let room = |Answer { outcome, .. }: &Answer| {
                    (outcome.fits, outcome.remaining(), Reverse(outcome.ready_at))
                };
                verdict.answers[index] =
                    verdict.answers[index].into_iter().chain([answer]).min_by_key(room);
                if reply.admitted
                    && answered < questions.len()
                    && claim.charges[index].was_taken(Some(answer.outcome))
                {
                    let refund = Line { cost: -line.cost, terms: line.terms.undated(), ..line };
                    taken
                        .refunds
                        .push(self.link.request(Operation::Adjust, [refund]).charged_at(reply.at));
                }
            }
        }
        if verdict.admitted {
            taken.refunds.clear();
        } else if let Some(slots) = verdict.slots.take().filter(|_| taken.refunds.is_empty()) {
            slots.disown();
        }
        Ok(Some(verdict))
    }

    /// In the order to ask in: by hash slot, the slot with the smallest limit first.
    fn questions<'a>(&self, claim: &'a Claim, slot_id: &'a [u64]) -> SmallVec<[Question<'a>; 3]> {
        let unleased = claim
            .charges
            .iter()
            .zip(&claim.parts)
            .enumerate()
            .filter(|(_, (_, part))| part.lease.is_none());
        let mut questions = SmallVec::<[Question; 3]>::new();
        for (index, (charge, part)) in unleased {
            let numbers = if charge.counter.family == Family::Slots { slot_id } else { &[] };
            for line in charge.lines(part.terms) {
                questions.push((index, self.link.slot(line.home), Line { numbers, ..line }));
            }
        }
        if questions.iter().any(|question| question.1 != questions[0].1) {
            let limits: Vec<_> =
                questions.iter().map(|(_, slot, line)| (*slot, line.terms.limit)).collect();
            let smallest = |slot| {
                limits.iter().filter(|(other, _)| *other == slot).map(|(_, limit)| *limit).min()
            };
            questions.sort_by_key(|&(_, slot, _)| (smallest(slot), slot));
        }
        questions
    }
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        for refund in self.refunds.drain(..) {
            self.fleet.link.post(refund);
        }
    }
}
