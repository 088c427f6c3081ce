//! The address that a request comes from.

use std::{
    cell::{Cell, OnceCell},
    net::IpAddr,
    rc::Rc,
};

use edge_limiter_limits::{Digest, Moment, Source, Subject};
use http::{HeaderMap, HeaderName};

use super::hops::hops;
use crate::{abuse::Standing, worker::Worker};

/// A direct client lives as long as its connection, and keeps what is costly to work out.
pub(crate) struct Client {
    pub(crate) address: IpAddr,
    pub(crate) source: Source,
    /// Its packets carry a proxy's address, so the kernel cannot act on it.
    pub(crate) is_behind_proxy: bool,
    /// The caller that escalation last heard was served from here, and when.
    pub(crate) noted: Cell<(Digest, Moment)>,
    subject: OnceCell<Subject>,
    standing: Cell<Standing>,
}

impl Client {
    pub(crate) fn new(address: IpAddr, is_behind_proxy: bool) -> Self {
        let (noted, subject, standing) = Default::default();
        Self { address, source: address.into(), is_behind_proxy, noted, subject, standing }
    }

    /// The first address from the right that is no trusted proxy. Only proxies wrote what stands
    /// to its right, and the client may have written anything to its left.
    pub(crate) fn behind(
        peer: &Rc<Self>,
        headers: &HeaderMap,
        name: &HeaderName,
        worker: &Worker,
    ) -> Rc<Self> {
        let lines = headers.get_all(name).iter().rev();
        let mut hops = lines.flat_map(|line| hops(name, line.as_bytes()));
        let mut client = peer.clone();
        while client.standing(worker).is_proxy {
            match hops.next().flatten() {
                Some(address) => client = Rc::new(Self::new(address, true)),
                None => break,
            }
        }
        client
    }

    pub(crate) fn subject(&self) -> &Subject {
        self.subject.get_or_init(|| Subject::address(self.source))
    }

    pub(crate) fn standing(&self, worker: &Worker) -> Standing {
        self.standing.update(|known| worker.shared.access.standing(self.address, known));
        self.standing.get()
    }
}
