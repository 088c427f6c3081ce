//! The cost of a verdict, through `BPF_PROG_TEST_RUN`.

use std::time::Duration;

use anyhow::{Result, ensure};
use aya::programs::{TestRun, TestRunOptions, Xdp};
use edge_limiter_kernel::{
    Budget, Class, Entry, Limits, List, Penalty, Policy, Port, PortPolicy, Rehearsal,
};
use edge_limiter_testbed::net::{EchoServer, FloodKind, Namespace, SERVER, packets, source};

use crate::{
    ROUNDS,
    filter::{Filter, PORT},
    interleaved, lists,
    yardsticks::Yardsticks,
};

const PACKETS: u32 = 500_000;
/// Spends what the budgets saved up while another contender ran: a flood does not pause.
const WARM_UP: u32 = 150_000;
const FLOODS: [(&str, FloodKind); 3] =
    [("UDP", FloodKind::Udp(PORT)), ("SYN", FloodKind::Syn(PORT)), ("ACK", FloodKind::Ack(PORT))];
const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn run() -> Result<()> {
    // The frames meet this namespace's sockets, so a SYN or an ACK finds a listener.
    let namespace = Namespace::new("bench")?;
    let _service = EchoServer::start(&namespace, PORT)?;
    let (filter, mut yardsticks) = (Filter::load()?, Yardsticks::load()?);
    namespace.enter(|| {
        compare("default settings, empty lists", &FLOODS, &filter, &yardsticks)?;
        let limits = Limits { unverified: Some(Budget::Unlimited), ..Limits::default() };
        filter.apply(&Policy { classes: [(Class::Udp, limits)].into(), ..Policy::default() })?;
        compare(
            "no shared budget, so random sources all pass",
            &FLOODS[..1],
            &filter,
            &yardsticks,
        )?;

        let listed = lists::random_prefixes(1_000_000);
        yardsticks.block(&listed)?;
        filter.replace_block_list(listed, |_, _| {})?;
        turn_everything_on(&filter)?;
        compare("everything on, 1,000,000 listed prefixes", &FLOODS, &filter, &yardsticks)
    })
}

fn turn_everything_on(filter: &Filter) -> Result<()> {
    let own_budgets = PortPolicy { limits: Limits::UNLIMITED, cookies: true };
    let ports = [(Port::Udp(51820), own_budgets), (Port::Tcp(22), own_budgets)].into();
    filter.apply(&Policy { ports, gateway_ports: [PORT].into(), ..Policy::default() })?;
    for index in 1024..2048 {
        filter.add_entry(Entry { list: List::Allow, network: source(index).into(), ttl: None })?;
        filter.penalise(source(index + 1024), Penalty::Ban, HOUR)?;
    }
    (4096..20_000).for_each(|index| filter.vouch(source(index), HOUR));
    Ok(())
}

fn compare(
    title: &str,
    floods: &[(&str, FloodKind)],
    filter: &Filter,
    yardsticks: &Yardsticks,
) -> Result<()> {
    println!("\nNanoseconds a packet above an empty program: {title}");
    println!("{:<22}{:>14}{:>14}{:>8}", "", "edge-limiter", "usual design", "ratio");
    let ours = Rehearsal::new(filter).filter()?;
    let contenders = [yardsticks.program("drop_all")?, ours, yardsticks.program("usual_design")?];
    let mut randomiser = Yardsticks::load()?;

    for (name, kind) in floods {
        let frame = packets::ethernet(&[], &kind.packet(source(1), SERVER));
        for (sources, is_random) in [("one source", false), ("random sources", true)] {
            let [empty, ours, usual] = interleaved(ROUNDS, contenders, |program| {
                time(
                    if is_random { randomiser.with_random_sources(program)? } else { program },
                    &frame,
                )
            })?;
            let (case, ours, usual) = (format!("{name}, {sources}"), ours - empty, usual - empty);
            println!("{case:<22}{ours:>14.1}{usual:>14.1}{:>8.2}", ours / usual);
        }
    }
    Ok(())
}

/// Timed here because the kernel rounds its own average to whole nanoseconds.
fn time(program: &Xdp, frame: &[u8]) -> Result<f64> {
    const XDP_ABORTED: u32 = 0;
    let options = |repeat| TestRunOptions { data_in: Some(frame), repeat, ..TestRunOptions::new() };
    program.test_run(options(WARM_UP))?;
    let start = thread_time();
    let result = program.test_run(options(PACKETS))?;
    ensure!(result.return_value != XDP_ABORTED, "the measured program was not reached");
    Ok((thread_time() - start) / f64::from(PACKETS))
}

/// CPU time leaves out the pause in which the kernel installs a repeated program.
fn thread_time() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}
