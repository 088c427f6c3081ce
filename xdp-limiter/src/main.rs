//! The packet filter, and the egress program that tells it which flows this host takes part in.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod cookie;
mod egress;
mod frame;
mod ingress;
mod lists;
mod maps;
mod meter;
mod runtime;
mod socket;
mod tcp;
mod verdict;

use aya_ebpf::{
    bindings::{TC_ACT_UNSPEC, xdp_action::XDP_PASS},
    helpers::{bpf_jiffies64, bpf_xdp_store_bytes},
    macros::{classifier, xdp},
    programs::{TcContext, XdpContext},
};
use xdp_limiter_common::packet::Framing;

#[xdp(frags)]
fn edge_limiter(context: XdpContext) -> u32 {
    ingress::filter(&context, Framing::Ethernet)
}

#[xdp(frags)]
fn edge_limiter_ip(context: XdpContext) -> u32 {
    ingress::filter(&context, Framing::BareIp)
}

#[classifier]
fn edge_flows(context: TcContext) -> i32 {
    egress::observe(&context, Framing::Ethernet);
    TC_ACT_UNSPEC
}

#[classifier]
fn edge_flows_ip(context: TcContext) -> i32 {
    egress::observe(&context, Framing::BareIp);
    TC_ACT_UNSPEC
}

/// Never attached: the loader runs it once to read the jiffies counter.
#[xdp]
fn edge_jiffies(context: XdpContext) -> u32 {
    // SAFETY: the helper checks the frame's bounds and reads eight bytes of `jiffies`.
    unsafe {
        let mut jiffies = bpf_jiffies64();
        bpf_xdp_store_bytes(context.ctx, 0, (&raw mut jiffies).cast(), 8);
    }
    XDP_PASS
}
