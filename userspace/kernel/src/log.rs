//! Carries the programs' aya-log records to `tracing`.

use aya::Ebpf;
use aya_log::EbpfLogger;
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
};

use crate::{Error, error::Attempt};

struct Tracing;

impl log::Log for Tracing {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        tracing::debug!("xdp: {}", record.args());
    }

    fn flush(&self) {}
}

/// The thread lasts as long as the process.
pub(crate) fn forward(object: &mut Ebpf) -> Result<(), Error> {
    let mut logger = EbpfLogger::init_with_logger(object, Tracing).to("open the program's log")?;
    let read = move || {
        while let Ok(_) | Err(Errno::INTR) = poll(&mut [PollFd::new(&logger, PollFlags::IN)], None)
        {
            logger.flush();
        }
    };
    std::thread::Builder::new().name("xdp-log".into()).spawn(read).to("start a thread").map(drop)
}
