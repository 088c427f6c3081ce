//! The local socket that a received packet would reach.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::{BPF_TCP_ESTABLISHED, BPF_TCP_LISTEN, BPF_TCP_NEW_SYN_RECV, bpf_sock},
    helpers::{bpf_sk_lookup_udp, bpf_sk_release, bpf_skc_lookup_tcp},
    programs::XdpContext,
};
use xdp_limiter_common::packet::Packet;

/// `BPF_F_CURRENT_NETNS`: the namespace of the receiving device.
const DEVICE_NAMESPACE: u64 = u64::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SocketState {
    Absent,
    Listening,
    HalfOpen,
    Connected,
}

/// A counted reference, or null.
pub struct Socket(*mut bpf_sock);

impl Socket {
    #[inline(always)]
    pub fn tcp(context: &XdpContext, packet: &Packet) -> Self {
        let (mut tuple, size) = tuple(packet);
        let tuple = tuple.as_mut_ptr().cast();
        // SAFETY: `tuple` holds `size` bytes, and `drop` releases the result.
        Self(unsafe { bpf_skc_lookup_tcp(context.ctx.cast(), tuple, size, DEVICE_NAMESPACE, 0) })
    }

    /// Whether a local UDP socket is connected to the packet's sender.
    #[inline(always)]
    pub fn is_connected_udp(context: &XdpContext, packet: &Packet) -> bool {
        let (mut tuple, size) = tuple(packet);
        let tuple = tuple.as_mut_ptr().cast();
        // SAFETY: `tuple` holds `size` bytes, and `drop` releases the result.
        let socket = Self(unsafe {
            bpf_sk_lookup_udp(context.ctx.cast(), tuple, size, DEVICE_NAMESPACE, 0)
        });
        socket.raw_state() == Some(BPF_TCP_ESTABLISHED)
    }

    #[inline(always)]
    pub fn state(&self) -> SocketState {
        match self.raw_state() {
            None => SocketState::Absent,
            Some(BPF_TCP_LISTEN) => SocketState::Listening,
            Some(BPF_TCP_NEW_SYN_RECV) => SocketState::HalfOpen,
            Some(_) => SocketState::Connected,
        }
    }

    #[inline(always)]
    pub fn as_ptr(&self) -> *mut c_void {
        self.0.cast()
    }

    #[inline(always)]
    fn raw_state(&self) -> Option<u32> {
        // SAFETY: the reference keeps the socket alive.
        (!self.0.is_null()).then(|| unsafe { (*self.0).state })
    }
}

impl Drop for Socket {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: a lookup returned this reference, and it is released once.
            unsafe { bpf_sk_release(self.as_ptr()) };
        }
    }
}

/// A `bpf_sock_tuple`, and the size by which the kernel tells its family.
#[inline(always)]
fn tuple(packet: &Packet) -> ([u32; 9], u32) {
    let word = |bits: u64| (bits as u32).to_be();
    let (from, to) = (packet.source, packet.destination);
    let ports = word(u64::from(packet.source_port) << 16 | u64::from(packet.destination_port));
    if from.is_ipv4() {
        return ([word(from.high), word(to.high), ports, 0, 0, 0, 0, 0, 0], 12);
    }
    let tuple = [
        word(from.high >> 32),
        word(from.high),
        word(from.low >> 32),
        word(from.low),
        word(to.high >> 32),
        word(to.high),
        word(to.low >> 32),
        word(to.low),
        ports,
    ];
    (tuple, 36)
}
