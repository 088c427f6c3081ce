//! Paced floods from the client's namespace. Each is bounded in count and time and ends by itself.

use std::{
    net::{IpAddr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use socket2::{Domain, Protocol, SockAddr, Socket, Type};

use super::{
    Network, SERVER, SERVER_V6,
    packets::{self, Segment},
};

const LONGEST: Duration = Duration::from_secs(120);
/// Well below the 256 frames that a veth queues for XDP.
const BATCH: u64 = 32;
const FIRST_PORT: u16 = 10_000;
/// A TCP flood moves to the next source port each time it has been through its sources.
const PORTS: u16 = 20_000;

/// The number is the server's port.
#[derive(Clone, Copy, Debug)]
pub enum FloodKind {
    Udp(u16),
    Syn(u16),
    Ack(u16),
    Icmp,
    /// Fragments other than the first, which have no ports.
    Fragments,
}

/// Packets for the server, from each source in turn.
#[derive(Clone, Debug)]
pub struct Flood {
    pub kind: FloodKind,
    /// Of one family.
    pub sources: Vec<IpAddr>,
    pub packets_per_second: u64,
    pub duration: Duration,
}

/// A sender that is short of CPU sends less than was asked for.
#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub packets: u64,
    pub elapsed: Duration,
}

/// Stops on drop.
pub struct RunningFlood {
    progress: Arc<Progress>,
    sender: Option<JoinHandle<Result<Sent>>>,
}

#[derive(Default)]
struct Progress {
    sent: AtomicU64,
    stop: AtomicBool,
}

impl Flood {
    pub fn run(&self, network: &Network) -> Result<Sent> {
        self.start(network)?.wait()
    }

    pub fn start(&self, network: &Network) -> Result<RunningFlood> {
        ensure!(self.duration <= LONGEST, "a flood may last {LONGEST:?} at most");
        let first = self.sources.first().context("a flood needs a source")?;
        let server = SocketAddr::new(if first.is_ipv4() { SERVER } else { SERVER_V6 }, 0);
        let with_own_headers = Some(Protocol::from(libc::IPPROTO_RAW));
        let open = || Socket::new(Domain::for_address(server), Type::RAW, with_own_headers);
        let socket = network.client.enter(open)?;
        let packets =
            self.sources.iter().map(|&from| self.kind.packet(from, server.ip())).collect();

        let progress = Arc::<Progress>::default();
        let (flood, shared) = (self.clone(), Arc::clone(&progress));
        let sender = thread::spawn(move || flood.send(&socket, &server.into(), packets, &shared));
        Ok(RunningFlood { progress, sender: Some(sender) })
    }

    fn send(
        &self,
        socket: &Socket,
        server: &SockAddr,
        mut packets: Vec<Vec<u8>>,
        progress: &Progress,
    ) -> Result<Sent> {
        let (start, mut sent, sources) = (Instant::now(), 0, packets.len() as u64);
        loop {
            let elapsed = start.elapsed();
            let due = elapsed.min(self.duration).as_secs_f64() * self.packets_per_second as f64;
            let batch = (due as u64 - sent).min(BATCH);
            for number in sent..sent + batch {
                let packet = &mut packets[(number % sources) as usize];
                self.kind.vary(packet, number / sources);
                // A full queue loses the packet, as a wire would.
                if let Err(error) = socket.send_to(packet, server) {
                    ensure!(error.raw_os_error() == Some(libc::ENOBUFS), "cannot send: {error}");
                }
            }
            sent += batch;
            progress.sent.store(sent, Relaxed);
            if elapsed >= self.duration || progress.stop.load(Relaxed) {
                return Ok(Sent { packets: sent, elapsed: start.elapsed() });
            }
            if batch < BATCH {
                thread::sleep(Duration::from_micros(200));
            }
        }
    }
}

impl FloodKind {
    /// The IP packet that a source sends.
    pub fn packet(self, from: IpAddr, to: IpAddr) -> Vec<u8> {
        let sender = SocketAddr::new(from, FIRST_PORT);
        let tcp = |port, segment| packets::tcp(sender, SocketAddr::new(to, port), segment);
        match self {
            Self::Udp(port) => packets::udp(sender, SocketAddr::new(to, port), &[0; 22]),
            Self::Syn(port) => tcp(port, Segment::Syn { sequence: 1 }),
            Self::Ack(port) => tcp(port, Segment::Ack { sequence: 1, acknowledgement: 1 }),
            Self::Icmp => packets::echo_request(from, to),
            Self::Fragments => packets::fragment(from, to, 1, 1480, &[0; 8]),
        }
    }

    /// The window loses what the port gains, so the checksum stays right.
    fn vary(self, packet: &mut [u8], round: u64) {
        if !matches!(self, Self::Syn(_) | Self::Ack(_)) {
            return;
        }
        let header = if packet[0] >> 4 == 4 { &mut packet[20..] } else { &mut packet[40..] };
        let read = |at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
        let port = FIRST_PORT + (round % u64::from(PORTS)) as u16;
        let window = read(14).wrapping_add(read(0)).wrapping_sub(port);
        header[..2].copy_from_slice(&port.to_be_bytes());
        header[14..16].copy_from_slice(&window.to_be_bytes());
    }
}

impl RunningFlood {
    pub fn sent(&self) -> u64 {
        self.progress.sent.load(Relaxed)
    }

    /// Returns once this many packets are out, or the flood is over.
    pub fn wait_for(&self, packets: u64) {
        while self.sent() < packets
            && self.sender.as_ref().is_some_and(|sender| !sender.is_finished())
        {
            thread::sleep(Duration::from_millis(2));
        }
    }

    pub fn wait(mut self) -> Result<Sent> {
        let sender = self.sender.take().context("the flood has ended")?;
        sender.join().map_err(|_| anyhow!("the flood's thread panicked"))?
    }

    pub fn stop(self) -> Result<Sent> {
        self.progress.stop.store(true, Relaxed);
        self.wait()
    }
}

impl Drop for RunningFlood {
    fn drop(&mut self) {
        self.progress.stop.store(true, Relaxed);
    }
}
