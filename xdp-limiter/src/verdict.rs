//! The one exit: counts the verdict and carries it out.

use aya_ebpf::{
    bindings::xdp_action::{XDP_DROP, XDP_PASS, XDP_TX},
    programs::XdpContext,
};
use aya_log_ebpf::debug;
use xdp_limiter_common::{
    Nanos, SECOND,
    address::Source,
    counters::{Counters, Reason},
    packet::{Class, Packet, Shape},
    state::State,
    syn_ack::Cookie,
};

use crate::{cookie, frame::opaque, maps::COUNTERS, meter::Meter, socket::Socket};

/// One register wide, so that a BPF function can return it.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Verdict {
    reason: Reason,
    class: Class,
    /// The cookie, when the reason is [`Reason::SynCookie`].
    mss: u16,
    sequence: u32,
}

impl Verdict {
    #[inline(always)]
    pub fn new(reason: Reason, class: Class) -> Self {
        Self { reason, class, mss: 0, sequence: 0 }
    }

    #[inline(always)]
    pub fn answer(Cookie { sequence, mss }: Cookie) -> Self {
        Self { reason: Reason::SynCookie, class: Class::Syn, mss, sequence }
    }

    #[inline(always)]
    pub fn admits_a_flow(self) -> bool {
        self.reason == Reason::Established
    }
}

#[inline(always)]
pub fn carry_out(context: &XdpContext, packet: &Packet, meter: Meter<'_>, verdict: Verdict) -> u32 {
    let Meter { state, now, .. } = meter;
    let Verdict { reason, class, mss, sequence } = verdict;
    let Some(counters) = COUNTERS.get_ptr_mut(0) else { return XDP_PASS };
    // SAFETY: the value is this CPU's own, and XDP programs do not interrupt each other.
    let counters = unsafe { &mut *counters };
    let (row, column) = (opaque(reason as usize), opaque(class as usize));
    if reason.passes() {
        counters.count(false, row, column);
        return XDP_PASS;
    }

    let report_only = state.settings.report_only != 0;
    counters.count(report_only, row, column);
    if packet.shape != Shape::Unreadable && counters.is_sample_due(now) {
        sample(context, packet, state, counters, now);
    }
    if report_only {
        XDP_PASS
    } else if reason == Reason::SynCookie
        && cookie::answer(context, packet, Cookie { sequence, mss })
    {
        XDP_TX
    } else {
        XDP_DROP
    }
}

/// What is too costly to do for every refusal.
#[inline(never)]
fn sample(
    context: &XdpContext,
    packet: &Packet,
    state: &State,
    counters: &mut Counters,
    now: Nanos,
) {
    counters.sample(packet.source.source(), state.settings.seed, now);
    if counters.logged_at + SECOND <= now {
        counters.logged_at = now;
        log_refusal(packet.source.source(), packet.protocol, packet.destination_port);
    }
    // A connected socket that only receives never shows its flow to the egress program.
    if packet.shape == Shape::Udp && Socket::is_connected_udp(context, packet) {
        state.traffic.flows.record(packet.inbound_flow(state.settings.seed), now);
    }
}

#[inline(never)]
fn log_refusal(source: Source, protocol: u8, port: u16) {
    if source.is_ipv4() {
        debug!((), "refusing {:i} (protocol {}, port {})", source.0 as u32, protocol, port);
    } else {
        let mut network = [0; 16];
        network[..8].copy_from_slice(&source.0.to_be_bytes());
        debug!((), "refusing {:i}/64 (protocol {}, port {})", network, protocol, port);
    }
}
