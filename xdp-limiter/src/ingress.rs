//! The path of a received packet: parse, lists, flows, budgets.

use aya_ebpf::{bindings::xdp_action::XDP_PASS, programs::XdpContext};
use xdp_limiter_common::{
    SECOND,
    counters::Reason,
    packet::{Class, Framing, Packet, Shape},
};

use crate::{
    egress::DATAGRAM_FLOW_LIFETIME,
    frame, lists, maps,
    meter::Meter,
    tcp,
    verdict::{self, Verdict},
};

/// How long the rest of a datagram may trail its first fragment.
const DATAGRAM_LIFETIME: u64 = 2 * SECOND;

#[inline(always)]
pub fn filter(context: &XdpContext, framing: Framing) -> u32 {
    let Some(state) = maps::EDGE_STATE.get(0) else { return XDP_PASS };
    let now = maps::now(state);
    let Some(packet) = frame::parse(context.data(), context.data_end(), framing) else {
        return XDP_PASS;
    };
    let meter = Meter { state, source: packet.source.source(), now };

    let verdict = judge(context, framing, packet, meter);
    if packet.is_fragment && packet.shape != Shape::LaterFragment && verdict.admits_a_flow() {
        state.traffic.datagrams.record(packet.datagram(state.settings.seed), now);
    }
    verdict::carry_out(context, packet, meter, verdict)
}

#[inline(always)]
fn judge(context: &XdpContext, framing: Framing, packet: &Packet, meter: Meter<'_>) -> Verdict {
    let Meter { state, now, .. } = meter;
    let verdict = |reason| Verdict::new(reason, packet.class);
    match packet.shape {
        Shape::NotIp => return verdict(Reason::NotIp),
        Shape::Unreadable => return verdict(Reason::Malformed),
        _ => {}
    }
    // Blocking a neighbour's traffic must not stop this host from finding it, or its router.
    if let Some(reason) = lists::verdict(state, packet.source, now)
        && (!matches!(packet.class, Class::Arp | Class::NeighbourDiscovery) || reason.passes())
    {
        return verdict(reason);
    }

    let (traffic, seed) = (&state.traffic, state.settings.seed);
    let mut flow = 0;
    let is_established = match packet.shape {
        Shape::Tcp => return tcp::judge(context, framing, packet, state, now),
        Shape::Malformed => return verdict(Reason::Malformed),
        Shape::Udp | Shape::EchoReply | Shape::Portless => {
            flow = packet.inbound_flow(seed);
            traffic.flows.seen_after(flow, now - DATAGRAM_FLOW_LIFETIME)
        }
        Shape::LaterFragment => {
            traffic.datagrams.seen_after(packet.datagram(seed), now - DATAGRAM_LIFETIME)
        }
        _ => false,
    };
    if is_established {
        return Verdict::new(meter.established(), Class::Established);
    }

    let row = match packet.shape {
        Shape::Udp => {
            state.settings.udp_ports[usize::from(packet.destination_port)].row_or(packet.class)
        }
        _ => packet.class as u8,
    };
    let reason = meter.unverified(row);
    let arrives = reason.passes() || state.settings.report_only != 0;
    if arrives && packet.shape != Shape::LaterFragment && packet.is_open_to_strangers() {
        traffic.unsolicited.record(flow, now);
        // Later fragments do not name their port, which may have no limit.
        if packet.is_fragment && meter.budgets(row).is_unlimited() {
            traffic.datagrams.record(packet.datagram(seed), now);
        }
    }
    verdict(reason)
}
