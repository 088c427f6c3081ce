//! SYN cookies. They are the listener's own, so it accepts the reply without having seen the SYN.

use core::ffi::c_void;

use aya_ebpf::{
    helpers::{
        bpf_tcp_check_syncookie, bpf_tcp_gen_syncookie, bpf_xdp_adjust_tail, bpf_xdp_get_buff_len,
        bpf_xdp_load_bytes, bpf_xdp_store_bytes,
    },
    programs::XdpContext,
};
use xdp_limiter_common::{
    packet::Packet,
    syn_ack::{self, Cookie},
};

use crate::{frame::opaque, maps::HEADERS, socket::Socket};

const IPV6_HEADER: u32 = 40;
const MIN_TCP_HEADER: u32 = 20;

/// Copies of a segment's headers: the verifier cannot follow pointers of variable length.
#[repr(C, align(8))]
pub struct Headers {
    /// An IPv4 header is followed by TCP's, so 40 bytes can be read for either family.
    ip: [u8; IPV6_HEADER as usize],
    tcp: [u8; 60],
}

/// The kernel gives a cookie only while the listener's SYN queue is full.
#[inline(always)]
pub fn generate(context: &XdpContext, syn: &Packet, listener: &Socket) -> Option<Cookie> {
    let headers = Headers::load(context, syn)?;
    let length = opaque(usize::from(headers.tcp[12] >> 4) * 4);
    if length < MIN_TCP_HEADER as usize {
        return None;
    }
    let length = length as u32;
    if !load(context, syn.transport_offset, &mut headers.tcp, length) {
        return None;
    }
    let (ip, tcp) = (headers.ip.as_mut_ptr().cast(), headers.tcp.as_mut_ptr().cast());
    // SAFETY: both buffers hold the stated lengths, and the socket is referenced.
    let result = unsafe { bpf_tcp_gen_syncookie(listener.as_ptr(), ip, IPV6_HEADER, tcp, length) };
    (result >= 0).then_some(Cookie { sequence: result as u32, mss: (result >> 32) as u16 })
}

#[inline(always)]
pub fn check(context: &XdpContext, ack: &Packet, listener: &Socket) -> bool {
    let Some(headers) = Headers::load(context, ack) else { return false };
    let (ip, tcp) = (headers.ip.as_mut_ptr().cast(), headers.tcp.as_mut_ptr().cast());
    // SAFETY: both buffers hold the stated lengths, and the socket is referenced.
    unsafe { bpf_tcp_check_syncookie(listener.as_ptr(), ip, IPV6_HEADER, tcp, MIN_TCP_HEADER) == 0 }
}

/// Turns the frame into the SYN-ACK, keeping its VLAN tags.
#[inline(never)]
pub fn answer(context: &XdpContext, syn: &Packet, cookie: Cookie) -> bool {
    let mut stations = [0u16; 6];
    if !load(context, 0, &mut stations, 12) {
        return false;
    }
    let [to0, to1, to2, from0, from1, from2] = stations;
    let tcp = syn_ack::tcp_header(syn, cookie);
    let tcp_offset = syn.network_offset + if syn.source.is_ipv4() { 20 } else { IPV6_HEADER };
    resize(context, tcp_offset + size_of_val(&tcp) as u32)
        && store(context, 0, [from0, from1, from2, to0, to1, to2])
        && store(context, tcp_offset, tcp)
        && if syn.source.is_ipv4() {
            store(context, syn.network_offset, syn_ack::ipv4_header(syn))
        } else {
            store(context, syn.network_offset, syn_ack::ipv6_header(syn))
        }
}

impl Headers {
    #[inline(always)]
    fn load(context: &XdpContext, packet: &Packet) -> Option<&'static mut Self> {
        // SAFETY: the value is this CPU's own, and a packet needs it only once.
        let headers = unsafe { &mut *HEADERS.get_ptr_mut(0)? };
        (load(context, packet.network_offset, &mut headers.ip, IPV6_HEADER)
            && load(context, packet.transport_offset, &mut headers.tcp, MIN_TCP_HEADER))
        .then_some(headers)
    }
}

#[inline(always)]
fn load<T>(context: &XdpContext, offset: u32, buffer: &mut T, length: u32) -> bool {
    let buffer: *mut c_void = core::ptr::from_mut(buffer).cast();
    // SAFETY: the verifier refuses a length beyond the buffer; the helper checks the frame.
    unsafe { bpf_xdp_load_bytes(context.ctx, offset, buffer, length) == 0 }
}

#[inline(always)]
fn store<T>(context: &XdpContext, offset: u32, mut bytes: T) -> bool {
    let length = size_of::<T>() as u32;
    // SAFETY: `bytes` holds `length` bytes, and the helper checks the frame's bounds.
    unsafe { bpf_xdp_store_bytes(context.ctx, offset, (&raw mut bytes).cast(), length) == 0 }
}

#[inline(always)]
fn resize(context: &XdpContext, length: u32) -> bool {
    // SAFETY: no pointer into the frame is held across the call.
    unsafe {
        let change = length as i32 - bpf_xdp_get_buff_len(context.ctx) as i32;
        change == 0 || bpf_xdp_adjust_tail(context.ctx, change) == 0
    }
}
