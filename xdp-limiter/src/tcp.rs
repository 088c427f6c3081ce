//! TCP: penalties, SYNs over budget, and telling a connection's segments from a flood.

use aya_ebpf::programs::XdpContext;
use xdp_limiter_common::{
    Nanos, SECOND,
    counters::Reason,
    lists::PenaltyValue,
    packet::{ACK, Class, Framing, Packet, RST, SYN},
    state::{PortSettings, State},
};

use crate::{
    cookie,
    egress::{HANDSHAKE_LIFETIME, TCP_FLOW_LIFETIME, handshake},
    lists,
    meter::Meter,
    socket::{Socket, SocketState},
    verdict::Verdict,
};

/// A listener counts as flooded for this long after a SYN over budget.
const PRESSURE_LIFETIME: Nanos = SECOND;

/// What a segment other than a SYN turned out to be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Segment {
    Established,
    /// It acknowledges a SYN-ACK, which proves its source.
    Handshake,
    /// A reset from the owner of a forged address.
    Backscatter,
    Stray,
}

#[inline(never)]
pub fn judge(
    context: &XdpContext,
    framing: Framing,
    packet: &Packet,
    state: &State,
    now: Nanos,
) -> Verdict {
    let source = packet.source.source();
    let meter = Meter { state, source, now };
    let port = state.settings.tcp_ports[usize::from(packet.destination_port)];
    let penalty =
        if port.has(PortSettings::GATEWAY) { lists::penalty(state, source, now) } else { None };
    if penalty.is_some_and(|penalty| penalty.banned != 0) {
        return Verdict::new(Reason::Banned, packet.class);
    }
    if packet.class == Class::Syn {
        return syn(context, framing, packet, meter, port);
    }

    let flow = packet.inbound_flow(state.settings.seed);
    match recognise(context, packet, meter, flow) {
        Segment::Established => Verdict::new(established(meter, penalty), Class::Established),
        Segment::Handshake => {
            let reason = connection(meter, port, penalty);
            if reason.passes() {
                state.traffic.handshakes.forget(handshake(flow, packet.acknowledgement));
                state.traffic.flows.record(flow, now);
            }
            Verdict::new(reason, Class::Syn)
        }
        Segment::Backscatter => Verdict::new(Reason::HalfOpen, Class::Tcp),
        Segment::Stray => Verdict::new(meter.unverified(Class::Tcp as u8), Class::Tcp),
    }
}

#[inline(always)]
fn syn(
    context: &XdpContext,
    framing: Framing,
    packet: &Packet,
    meter: Meter<'_>,
    port: PortSettings,
) -> Verdict {
    let Meter { state, now, .. } = meter;
    let verdict = |reason| Verdict::new(reason, Class::Syn);
    let refusal = meter.unverified(port.row_or(Class::Syn));
    if refusal.passes() {
        return verdict(refusal);
    }

    let socket = Socket::tcp(context, packet);
    if socket.state() == SocketState::HalfOpen {
        return verdict(Reason::HalfOpen);
    }
    let traffic = &state.traffic.tcp_ports[usize::from(packet.destination_port)];
    if socket.state() == SocketState::Listening && !port.has(PortSettings::NO_COOKIES) {
        if traffic.pressed_at.get() != now {
            traffic.pressed_at.set(now);
        }
        // Generic XDP takes a rewritten frame for Ethernet, so bare IP leaves cookies to the stack.
        if framing == Framing::Ethernet
            && let Some(cookie) = cookie::generate(context, packet, &socket)
        {
            // An earlier connection from this port must not let the new one in uncharged.
            state.traffic.flows.forget(packet.inbound_flow(state.settings.seed));
            return Verdict::answer(cookie);
        }
        let fills = state.settings.queue_fill.try_charge(&traffic.queue_fill, now);
        return verdict(if fills { Reason::PortSpare } else { refusal });
    }
    drop(socket);

    // Nothing can prove this source, so its own budget and its port's are final.
    if refusal != Reason::UnverifiedRate || port.row != 0 {
        return verdict(refusal);
    }
    let has_spare = if traffic.answers.get() != 0 {
        meter.unverified_in(meter.budgets(Class::Syn as u8), &traffic.spare).passes()
    } else {
        state.settings.probe.try_charge(state.traffic.probe_bucket(packet.destination_port), now)
    };
    verdict(if has_spare { Reason::PortSpare } else { refusal })
}

#[inline(always)]
fn recognise(context: &XdpContext, packet: &Packet, meter: Meter<'_>, flow: u64) -> Segment {
    let (traffic, now) = (&meter.state.traffic, meter.now);
    if traffic.flows.seen_after(flow, now - TCP_FLOW_LIFETIME) {
        return Segment::Established;
    }
    let acknowledges = packet.tcp_flags & (SYN | ACK | RST) == ACK;
    let pending = handshake(flow, packet.acknowledgement);
    if acknowledges && traffic.handshakes.seen_after(pending, now - HANDSHAKE_LIFETIME) {
        return Segment::Handshake;
    }

    let pressed_at = traffic.tcp_ports[usize::from(packet.destination_port)].pressed_at.get();
    let may_bear_cookie = acknowledges && pressed_at + HANDSHAKE_LIFETIME > now;
    let resets_under_flood = packet.tcp_flags & RST != 0 && pressed_at + PRESSURE_LIFETIME > now;
    let socket = Socket::tcp(context, packet);
    match socket.state() {
        SocketState::Connected => Segment::Established,
        SocketState::Listening if may_bear_cookie && cookie::check(context, packet, &socket) => {
            Segment::Handshake
        }
        // Resets would drain the SYN queue, and the listener gives cookies only while it is full.
        SocketState::Listening | SocketState::HalfOpen if resets_under_flood => {
            Segment::Backscatter
        }
        _ => Segment::Stray,
    }
}

#[inline(always)]
fn established(meter: Meter<'_>, penalty: Option<&PenaltyValue>) -> Reason {
    if penalty.is_some_and(|penalty| !meter.admits(&penalty.packets)) {
        return Reason::Slowed;
    }
    let reason = meter.established();
    if let Some(penalty) = penalty
        && reason.passes()
    {
        meter.charge(&penalty.packets);
    }
    reason
}

#[inline(always)]
fn connection(meter: Meter<'_>, port: PortSettings, penalty: Option<&PenaltyValue>) -> Reason {
    if penalty.is_some_and(|penalty| !meter.admits(&penalty.connections)) {
        return Reason::Slowed;
    }
    if !meter.connection(port.row_or(Class::Syn)) {
        return Reason::ConnectionRate;
    }
    if let Some(penalty) = penalty {
        meter.charge(&penalty.connections);
    }
    Reason::Handshake
}
