//! Learns flows from what leaves an interface.
//!
//! It runs after NAT, so it also sees containers and forwarded ports, which have no socket here.
//! Nothing that a forged packet can provoke makes a flow.

use aya_ebpf::{bindings::BPF_TCP_ESTABLISHED, programs::TcContext};
use xdp_limiter_common::{
    Nanos, SECOND,
    hash::mix,
    packet::{ACK, Framing, Packet, RST, SYN, Shape},
    state::Traffic,
};

use crate::{frame, maps};

/// Longer than TCP's keep-alive time of two hours.
pub const TCP_FLOW_LIFETIME: Nanos = 6 * 3600 * SECOND;
/// Longer than conntrack keeps a UDP stream.
pub const DATAGRAM_FLOW_LIFETIME: Nanos = 180 * SECOND;
/// As long as a half-open socket or a cookie lasts.
pub const HANDSHAKE_LIFETIME: Nanos = 120 * SECOND;

/// Names a handshake by the number that completes it.
#[inline(always)]
pub fn handshake(flow: u64, acknowledgement: u32) -> u64 {
    mix(flow, u64::from(acknowledgement))
}

#[inline(always)]
pub fn observe(context: &TcContext, framing: Framing) {
    let Some(state) = maps::EDGE_STATE.get(0) else { return };
    let Some(packet) = frame::parse(context.data(), context.data_end(), framing) else { return };
    let (traffic, now) = (&state.traffic, maps::now(state));
    let flow = packet.outbound_flow(state.settings.seed);

    let opens = match packet.shape {
        Shape::Tcp => opens_tcp(traffic, packet, flow, now),
        Shape::Udp | Shape::Portless if packet.is_open_to_strangers() => {
            let since = now - DATAGRAM_FLOW_LIFETIME;
            !traffic.flows.renew(flow, since, now)
                && (!traffic.unsolicited.renew(flow, since, now) || is_connected(context))
        }
        // A host sends GRE or ESP only to peers that it was configured for.
        Shape::EchoRequest | Shape::Portless => {
            !traffic.flows.renew(flow, now - DATAGRAM_FLOW_LIFETIME, now)
        }
        _ => false,
    };
    if opens {
        traffic.flows.record(flow, now);
    }
}

#[inline(always)]
fn opens_tcp(traffic: &Traffic, packet: &Packet, flow: u64, now: Nanos) -> bool {
    if packet.tcp_flags & RST != 0 {
        return false;
    }
    if packet.tcp_flags & (SYN | ACK) == SYN | ACK {
        // An earlier connection from this port must not let the new one in uncharged.
        traffic.flows.forget(flow);
        traffic.handshakes.record(handshake(flow, packet.sequence.wrapping_add(1)), now);
        let answers = &traffic.tcp_ports[usize::from(packet.source_port)].answers;
        if answers.get() == 0 {
            answers.set(1);
        }
        return false;
    }
    // A half-open socket acknowledges a segment outside its window, whoever sent it.
    !traffic.flows.renew(flow, now - TCP_FLOW_LIFETIME, now)
        && !traffic
            .handshakes
            .seen_after(handshake(flow, packet.sequence), now - HANDSHAKE_LIFETIME)
}

/// Whether the sender has tied its socket to this one peer.
#[inline(always)]
fn is_connected(context: &TcContext) -> bool {
    // SAFETY: the context is valid, and the socket lives as long as the packet that holds it.
    unsafe {
        let socket = (*context.skb.skb).__bindgen_anon_2.sk;
        !socket.is_null() && (*socket).state == BPF_TCP_ESTABLISHED
    }
}
