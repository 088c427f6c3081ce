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

pub(crate) struct Reader(EbpfLogger<Tracing>);

impl Reader {
    pub(crate) fn open(object: &mut Ebpf) -> Result<Self, Error> {
        EbpfLogger::init_with_logger(object, Tracing).map(Self).to("open the program's log")
    }

    /// The thread lasts as long as the process.
    pub(crate) fn forward(mut self) -> Result<(), Error> {
        let read = move || {
            while let Ok(_) | Err(Errno::INTR) =
                poll(&mut [PollFd::new(&self.0, PollFlags::IN)], None)
            {
                self.0.flush();
            }
        };
        std::thread::Builder::new()
            .name("xdp-log".into())
            .spawn(read)
            .to("start a thread")
            .map(drop)
    }
}
