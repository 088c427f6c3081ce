//! The listening sockets, which outlive reloads, and the limits on their connections.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use edge_limiter_config::Listener;
use edge_limiter_limits::Source;
use listenfd::ListenFd;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, SockRef, TcpKeepalive, Type};
use tokio_rustls::TlsAcceptor;

use crate::{Error, Map, stats::Count};

/// Descriptors kept back from connections, for the store and the admin socket.
const RESERVED_FILES: u64 = 128;
/// The most that waits in the kernel for a slow client. By default it is megabytes, and a client that
/// takes long over a third of them looks stalled.
const UNSENT_BYTES: u32 = 256 << 10;

pub(crate) struct Doors {
    sockets: ArcSwap<Vec<Arc<ListeningSocket>>>,
    from_systemd: Vec<TcpListener>,
    /// Each client may need a second descriptor for its upstream.
    most_connections: u64,
    connections: Count,
    pub(crate) opened_before_draining: Count,
    /// How many doors reloads have closed.
    pub(crate) closed: Count,
}

/// Connections hold the door alone, so they do not keep a removed listener's port.
pub(crate) struct ListeningSocket {
    pub(crate) listener: TcpListener,
    pub(crate) door: Arc<Door>,
}

pub(crate) struct Door {
    pub(crate) address: SocketAddr,
    /// Its queue outlives this process.
    pub(crate) is_systemds: bool,
    entrance: ArcSwap<Entrance>,
    is_closed: AtomicBool,
    connections: Count,
    by_source: Map<Source, u32>,
}

/// A listener's settings. A connection keeps those that it was opened under.
pub(crate) struct Entrance {
    pub(crate) settings: Listener,
    pub(crate) tls: Option<TlsAcceptor>,
}

impl Doors {
    pub(crate) fn new() -> Self {
        let files = getrlimit(Resource::Nofile);
        let raised = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
        let most_files =
            if raised.is_ok() { files.maximum } else { files.current }.unwrap_or(u64::MAX);
        let mut passed = ListenFd::from_env();
        Self {
            sockets: ArcSwap::default(),
            from_systemd: (0..passed.len())
                .filter_map(|index| passed.take_tcp_listener(index).ok()?)
                .collect(),
            most_connections: most_files.saturating_sub(RESERVED_FILES) / 4 * 3,
            connections: Count::default(),
            opened_before_draining: Count::default(),
            closed: Count::default(),
        }
    }

    pub(crate) fn all(&self) -> Arc<Vec<Arc<ListeningSocket>>> {
        self.sockets.load_full()
    }

    /// Makes these the only listeners, or changes nothing.
    pub(crate) fn replace(&self, entrances: &[Arc<Entrance>]) -> Result<(), Error> {
        let mut unused = self.all().to_vec();
        let mut sockets = Vec::new();
        for entrance in entrances {
            let address = entrance.settings.address;
            sockets.push(
                match unused
                    .iter()
                    .position(|socket| socket.door.entrance().settings.address == address)
                {
                    Some(kept) => unused.remove(kept),
                    None => self
                        .open(entrance, entrances)
                        .map_err(|cause| Error::Listen { address, cause })?
                        .into(),
                },
            );
        }
        for (socket, entrance) in sockets.iter().zip(entrances) {
            socket.door.entrance.store(entrance.clone());
        }
        self.keep_only(sockets, &unused);
        Ok(())
    }

    /// A socket that stayed open with no one accepting would keep clients waiting for nothing.
    pub(crate) fn close_unless(&self, stays: impl Fn(&Door) -> bool) {
        let (kept, unused): (_, Vec<_>) =
            self.all().iter().cloned().partition(|socket| stays(&socket.door));
        self.keep_only(kept, &unused);
    }

    fn keep_only(&self, sockets: Vec<Arc<ListeningSocket>>, unused: &[Arc<ListeningSocket>]) {
        for socket in unused {
            socket.door.is_closed.store(true, Relaxed);
            self.closed.raise();
        }
        self.sockets.store(sockets.into());
    }

    /// Counts a new connection, if there is room for it.
    pub(crate) fn enter(&self, door: &Door) -> bool {
        let most = door.entrance.load().settings.max_connections.get();
        let is_past = [
            door.connections.raise() >= most.into(),
            self.connections.raise() >= self.most_connections,
        ];
        if is_past.contains(&true) {
            self.leave(door);
        }
        !is_past.contains(&true)
    }

    pub(crate) fn leave(&self, door: &Door) {
        door.connections.lower();
        self.connections.lower();
    }

    fn open(&self, entrance: &Arc<Entrance>, all: &[Arc<Entrance>]) -> io::Result<ListeningSocket> {
        let address = entrance.settings.address;
        let passed = self
            .from_systemd
            .iter()
            .find(|socket| socket.local_addr().is_ok_and(|own| stands_for(own, address)));
        let mut others = all.iter().map(|other| other.settings.address);
        let has_ipv4_twin = others.any(|other| other.is_ipv4() && other.port() == address.port());
        let listener =
            passed.map_or_else(|| bind(address, has_ipv4_twin), TcpListener::try_clone)?;
        // Accepted sockets inherit these, which saves each of them the calls.
        let options = SockRef::from(&listener);
        options.set_tcp_nodelay(true)?;
        options.set_tcp_notsent_lowat(UNSENT_BYTES)?;
        options.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(120)))?;
        listener.set_nonblocking(true)?;
        let door = Door {
            address: listener.local_addr()?,
            is_systemds: passed.is_some(),
            entrance: ArcSwap::new(entrance.clone()),
            is_closed: AtomicBool::new(false),
            connections: Count::default(),
            by_source: Map::default(),
        };
        Ok(ListeningSocket { listener, door: door.into() })
    }
}

impl Door {
    pub(crate) fn entrance(&self) -> Arc<Entrance> {
        self.entrance.load_full()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    /// Counts a connection against its address, and returns how many the address now has.
    pub(crate) fn count(&self, source: Source) -> u32 {
        *self.by_source.entry(source).and_modify(|open| *open += 1).or_insert(1)
    }

    pub(crate) fn uncount(&self, source: Source) {
        self.by_source.remove_if_mut(&source, |_, open| {
            *open -= 1;
            *open == 0
        });
    }
}

/// systemd binds a bare port as `[::]`, which serves `0.0.0.0` too.
fn stands_for(passed: SocketAddr, wanted: SocketAddr) -> bool {
    passed == wanted
        || passed.port() == wanted.port()
            && passed.ip().is_unspecified()
            && wanted.ip().is_unspecified()
}

fn bind(address: SocketAddr, only_v6: bool) -> io::Result<TcpListener> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(only_v6)?;
    }
    socket.bind(&address.into())?;
    // The kernel cuts this down to net.core.somaxconn.
    socket.listen(i32::from(u16::MAX))?;
    Ok(socket.into())
}
