//! A small process that keeps `CAP_NET_ADMIN`, so that the one serving traffic needs nothing.
//!
//! It filters interfaces that come back, and detaches when told to. It reads link events from
//! the kernel and one byte from its parent, and ends with its parent.

use std::{
    env,
    io::{self, BufRead, BufReader, Lines, Read, Write},
    os::unix::process::CommandExt,
    process::{self, Child, ChildStdin, ChildStdout, Command, Stdio},
    sync::Arc,
    thread,
};

use parking_lot::Mutex;
use rustix::{
    event::{PollFd, PollFlags, poll},
    thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs},
};
use serde::{Deserialize, Serialize};

use crate::{
    Attachments, Error, InterfaceStatus, error::Attempt, instance::Owner, netlink::Netlink,
    program::Programs,
};

/// The first argument of a process that is to be the keeper. The second is its [`Charge`].
const ROLE: &str = "--interface-keeper";
const DETACH: u8 = b'd';

#[derive(Serialize, Deserialize)]
struct Charge {
    programs: [u32; 4],
    owner: Owner,
    interfaces: Vec<InterfaceStatus>,
}

/// The parent's end. Dropping it ends the keeper and leaves the programs attached.
pub struct Keeper {
    child: Child,
    orders: ChildStdin,
    /// Until [`Keeper::follow`] takes them.
    reports: Option<Reports>,
    interfaces: Arc<Mutex<Vec<InterfaceStatus>>>,
}

/// The keeper's output: a line of JSON whenever an interface's status has changed.
struct Reports(Lines<BufReader<ChildStdout>>);

impl Keeper {
    /// Does not return if this process was started by [`Keeper::start`].
    pub fn run_if_requested() {
        let mut arguments = env::args_os().skip(1);
        if arguments.next().is_none_or(|role| role != ROLE) {
            return;
        }
        let outcome = keep(arguments.next().unwrap_or_default().as_encoded_bytes());
        if let Err(error) = &outcome {
            let cause = std::error::Error::source(error).map(|cause| format!(": {cause}"));
            eprintln!("interface keeper: {error}{}", cause.unwrap_or_default());
        }
        process::exit(outcome.is_err().into());
    }

    /// Runs this executable again as the keeper. Call it while still privileged.
    pub fn start(attachments: Attachments) -> Result<Self, Error> {
        let Attachments { programs, owner, interfaces, .. } = &attachments;
        let charge =
            Charge { programs: programs.ids, owner: *owner, interfaces: interfaces.clone() };
        let mut child = Command::new("/proc/self/exe")
            .arg0("edge-keeper")
            .args([ROLE, &serde_json::to_string(&charge).to("start the interface keeper")?])
            .env_clear()
            // Out of reach of Ctrl-C, after which it still has to detach.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .to("start the interface keeper")?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (orders, reports) = pipes.to("start the interface keeper")?;

        let mut reports = Reports(BufReader::new(reports).lines());
        let interfaces = Arc::new(Mutex::new(reports.next().to("hear from the interface keeper")?));
        Ok(Self { child, orders, reports: Some(reports), interfaces })
    }

    /// Starts a thread that logs changes and keeps [`Keeper::interfaces`] current. Call it after
    /// giving up privileges, since each thread has capabilities of its own.
    pub fn follow(&mut self) -> Result<(), Error> {
        let Some(reports) = self.reports.take() else { return Ok(()) };
        let latest = Arc::clone(&self.interfaces);
        let follow = move || reports.for_each(|report| note(&mut latest.lock(), report));
        let thread = thread::Builder::new().name("interfaces".into());
        thread.spawn(follow).to("start a thread").map(drop)
    }

    pub fn interfaces(&self) -> Vec<InterfaceStatus> {
        self.interfaces.lock().clone()
    }

    /// Takes the programs off every interface, and waits until that is done.
    pub fn detach(mut self) -> Result<(), Error> {
        const ACTION: &str = "detach; run `edge-limiter detach` as root";
        self.orders.write_all(&[DETACH]).to(ACTION)?;
        match self.child.wait().to(ACTION)? {
            status if status.success() => Ok(()),
            status => Err(io::Error::other(format!("the keeper ended with {status}"))).to(ACTION),
        }
    }
}

impl Iterator for Reports {
    type Item = Vec<InterfaceStatus>;

    fn next(&mut self) -> Option<Self::Item> {
        serde_json::from_str(&self.0.next()?.ok()?).ok()
    }
}

fn note(known: &mut Vec<InterfaceStatus>, report: Vec<InterfaceStatus>) {
    for status in report.iter().filter(|status| !known.contains(status)) {
        tracing::warn!("{status}");
    }
    *known = report;
}

fn keep(charge: &[u8]) -> Result<(), Error> {
    ignore_stop_signals();
    let Charge { programs, owner, interfaces } =
        serde_json::from_slice(charge).to("read the keeper's arguments")?;
    let mut attachments = Attachments::resume(Programs::open(programs)?, owner, interfaces)?;
    let mut events = Netlink::watch_links().to("watch the interfaces")?;

    let only = CapabilitySet::NET_ADMIN;
    let sets =
        CapabilitySets { effective: only, permitted: only, inheritable: CapabilitySet::empty() };
    set_no_new_privs(true).and_then(|()| set_capabilities(None, sets)).to("give up privileges")?;

    let (mut orders, mut reported) = (io::stdin(), String::new());
    loop {
        attachments.refresh()?;
        let report = serde_json::to_string(attachments.interfaces()).to("report")?;
        if report != reported {
            // If the parent has gone, so has the other pipe, and that ends the loop below.
            let _ = writeln!(io::stdout(), "{report}");
            reported = report;
        }

        let mut waiting =
            [PollFd::new(&orders, PollFlags::IN), PollFd::new(&events, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut waiting, None)).to("wait for events")?;
        if !waiting[0].revents().is_empty() {
            let mut order = [0];
            let is_told = orders.read_exact(&mut order).is_ok() && order == [DETACH];
            return if is_told { attachments.detach() } else { Ok(()) };
        }
        events.discard_events();
    }
}

/// A service manager signals every process of a service at once, but the parent drains first.
#[expect(unsafe_code, reason = "rustix has no stable way to ignore a signal")]
fn ignore_stop_signals() {
    for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}
