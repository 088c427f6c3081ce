//! Together, the nodes admit what one limiter would.

use std::{
    thread,
    time::{Duration, Instant},
};

use edge_limiter_e2e::Result;

use crate::rig::{CLIENTS, Fleet, Replies};

const EVEN: &[usize] = &[0, 1, 2];
const LOPSIDED: &[usize] = &[0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2];

#[test]
fn two_nodes_admit_exactly_an_orgs_allowance_and_a_refused_user_spends_none_of_it() -> Result<()> {
    let fleet = Fleet::start(
        2,
        "limits: {org: {per: org, rate: 1500/3650d}, user: {per: user, rate: 600/3650d}}",
    )?;
    assert_eq!(Replies::to(&fleet.clients("greedy"), 200)?.admitted(), 600);
    let (ada, bob) = (fleet.clients("ada"), fleet.clients("bob"));
    assert_eq!(Replies::to(&[ada, bob].concat(), 200)?.admitted(), 900);
    Ok(())
}

#[test]
fn three_overloaded_nodes_admit_nearly_all_of_the_limit_and_no_more() -> Result<()> {
    // The burst is large, so that the bucket does not fill and lose time if the machine stalls.
    let allowed = |span: Duration| 1500.0 + 100.0 * span.as_secs_f64();
    let fleet = Fleet::start(3, "limits: {org: {per: org, rate: 100/s, burst: 1500}}")?;
    for turns in [EVEN, LOPSIDED] {
        fleet.first.run("reset org --org acme")?;
        let (clients, replies, before_first) =
            (fleet.clients("ada"), Replies::default(), Instant::now());
        replies.press(&clients, turns, |sent| sent < 20)?;
        let after_first = Instant::now();
        replies.press(&clients, turns, |_| replies.refused() < 2000)?;
        let (before_last, refused) = (Instant::now(), replies.refused());
        replies.press(&clients, turns, |_| replies.refused() == refused)?;

        let (least, most) =
            (0.98 * allowed(before_last - after_first), allowed(before_first.elapsed()));
        assert!(
            (least..=most).contains(&(replies.admitted() as f64)),
            "{} is not from {least} to {most}",
            replies.admitted()
        );
    }
    Ok(())
}

#[test]
fn at_four_fifths_of_the_limit_nothing_is_refused() -> Result<()> {
    let fleet = Fleet::start(
        3,
        "limits: {rate: {per: org, rate: 500/s}, monthly: {per: org, quota: 2500/month}}",
    )?;
    for turns in [EVEN, LOPSIDED] {
        let replies = Replies::default();
        replies.press(&fleet.clients("ada"), turns, |sent| {
            thread::sleep(Duration::from_millis(1000 * CLIENTS / 400));
            sent < 1000 / CLIENTS
        })?;
        assert_eq!((replies.admitted(), replies.refused()), (1000, 0));
    }
    assert_eq!(fleet.used("monthly")?, 2000);
    Ok(())
}

#[test]
fn three_a_second_is_exact_on_five_nodes() -> Result<()> {
    let fleet = Fleet::start(5, "limits: {org: {per: org, rate: 3/s}}")?;
    for _ in 0..3 {
        let started = Instant::now();
        let admitted = Replies::to(&fleet.clients("ada"), 5)?.admitted();
        let refilled = (3.0 * started.elapsed().as_secs_f64()) as u64;
        assert!((3..=3 + refilled).contains(&admitted), "{admitted} in {:?}", started.elapsed());
        thread::sleep(Duration::from_secs(1));
    }
    Ok(())
}

#[test]
fn a_quotas_last_ten_units_are_exact_on_five_nodes() -> Result<()> {
    let fleet = Fleet::start(5, "limits: {monthly: {per: org, quota: 2010/month}}")?;
    assert_eq!(Replies::to(&fleet.clients("ada"), 2000 / CLIENTS)?.admitted(), 2000);
    assert_eq!(Replies::to(&fleet.clients("bob"), 20)?.admitted(), 10);
    assert_eq!(fleet.used("monthly")?, 2010);
    Ok(())
}
