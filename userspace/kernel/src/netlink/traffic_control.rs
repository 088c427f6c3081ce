//! The egress hook: a `bpf` filter on the `clsact` queueing discipline.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use super::{Link, Netlink, message::Message};

const CLSACT_HANDLE: u32 = 0xffff_0000;
const CLSACT_PARENT: u32 = 0xffff_fff1;
const EGRESS: u32 = 0xffff_fff3;

/// Fixed, so that any later process can replace or remove the filter. It is early because a
/// filter before it could end the chain; this one never does.
const PRIORITY: u32 = 3;
const FILTER_HANDLE: u32 = 0xed6e;

// From <linux/pkt_cls.h>.
const BPF_FD: u16 = 6;
const BPF_NAME: u16 = 7;
const BPF_FLAGS: u16 = 8;
const DIRECT_ACTION: u32 = 1;

impl Netlink {
    /// Adds the egress program, or replaces it in one step.
    pub(crate) fn set_egress(&mut self, link: &Link, program: BorrowedFd<'_>) -> io::Result<()> {
        let qdisc = body(link, CLSACT_HANDLE, CLSACT_PARENT, 0);
        let qdisc = Message::new(libc::RTM_NEWQDISC, libc::NLM_F_CREATE, &qdisc);
        self.exchange(qdisc.attribute(libc::TCA_KIND, b"clsact\0"), |_| {})?;

        let options = [
            (BPF_FD, &program.as_raw_fd().to_ne_bytes()[..]),
            (BPF_NAME, b"edge-limiter\0"),
            (BPF_FLAGS, &DIRECT_ACTION.to_ne_bytes()),
        ];
        let filter = filter(link, libc::RTM_NEWTFILTER, libc::NLM_F_CREATE);
        self.exchange(filter.nested(libc::TCA_OPTIONS, &options), |_| {})
    }

    /// Leaves the queueing discipline, on which others may have filters.
    pub(crate) fn remove_egress(&mut self, link: &Link) -> io::Result<()> {
        self.exchange(filter(link, libc::RTM_DELTFILTER, 0), |_| {})
    }
}

fn filter(link: &Link, kind: u16, flags: libc::c_int) -> Message {
    let every_protocol = u32::from((libc::ETH_P_ALL as u16).to_be());
    let body = body(link, FILTER_HANDLE, EGRESS, PRIORITY << 16 | every_protocol);
    Message::new(kind, flags, &body).attribute(libc::TCA_KIND, b"bpf\0")
}

/// A `struct tcmsg`.
fn body(link: &Link, handle: u32, parent: u32, info: u32) -> Vec<u8> {
    [0, link.index, handle, parent, info].map(u32::to_ne_bytes).concat()
}
