//! The few rtnetlink requests that the loader needs.
//!
//! aya attaches through links, which end with their process unless a BPF file system holds them,
//! and it drops the sentence in which a driver says why it refused.

mod link;
mod message;
mod routes;
mod traffic_control;

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
};

pub(crate) use link::{Link, XdpMode};
use message::{Message, Reply};
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, bind, netlink::SocketAddrNetlink,
    recv, send, socket_with,
};

/// A socket in the network namespace of the thread that opened it.
pub(crate) struct Netlink {
    socket: OwnedFd,
    buffer: Vec<u8>,
}

impl Netlink {
    pub(crate) fn open() -> io::Result<Self> {
        let socket =
            socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
        // Errors then carry the kernel's explanation instead of a copy of the request.
        enable(socket.as_fd(), libc::NETLINK_EXT_ACK)?;
        enable(socket.as_fd(), libc::NETLINK_CAP_ACK)?;
        Ok(Self { socket, buffer: vec![0; 1 << 16] })
    }

    /// A socket that becomes readable whenever an interface changes.
    pub(crate) fn watch_links() -> io::Result<Self> {
        let netlink = Self::open()?;
        bind(&netlink.socket, &SocketAddrNetlink::new(0, libc::RTMGRP_LINK as u32))?;
        Ok(netlink)
    }

    pub(crate) fn discard_events(&mut self) {
        while recv(&self.socket, &mut self.buffer[..], RecvFlags::DONTWAIT).is_ok() {}
    }

    /// Sends a request and hands the body of each reply to `each`.
    fn exchange(&mut self, request: Message, mut each: impl FnMut(&[u8])) -> io::Result<()> {
        send(&self.socket, &request.finish(), SendFlags::empty())?;
        loop {
            let receive = || recv(&self.socket, &mut self.buffer[..], RecvFlags::empty());
            let (length, _) = rustix::io::retry_on_intr(receive)?;
            for reply in message::replies(&self.buffer[..length]) {
                match reply {
                    Reply::Data(body) => each(body),
                    Reply::End(result) => return result,
                }
            }
        }
    }
}

impl AsFd for Netlink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[expect(unsafe_code, reason = "rustix has no netlink socket options")]
fn enable(socket: BorrowedFd<'_>, option: libc::c_int) -> io::Result<()> {
    let on: libc::c_int = 1;
    let (value, length) = ((&raw const on).cast(), size_of_val(&on) as libc::socklen_t);
    // SAFETY: `value` points at `length` readable bytes.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_NETLINK, option, value, length) }
    {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
