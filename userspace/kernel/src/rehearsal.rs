//! Runs the loaded programs on given frames instead of on an interface (`BPF_PROG_TEST_RUN`).

use std::time::Duration;

use aya::programs::{TestRun, TestRunOptions, Xdp};
use xdp_limiter_common::packet::Framing;

use crate::{Error, Kernel, clock, error::Attempt};

const XDP_DROP: u32 = 1;
const XDP_PASS: u32 = 2;
const XDP_TX: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Pass,
    Drop,
    /// The frame that is sent back.
    Answer(Vec<u8>),
}

/// For tests and benchmarks. Frames change the filter's buckets and counters like real ones, and
/// meet the sockets of the calling thread's network namespace.
#[derive(Clone, Copy)]
pub struct Rehearsal<'a> {
    pub kernel: &'a Kernel,
    pub framing: Framing,
}

impl<'a> Rehearsal<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        Self { kernel, framing: Framing::Ethernet }
    }

    /// Moves the filter's clock forward and stops it there.
    pub fn advance(self, by: Duration) {
        self.kernel.stop_clock(clock::after(self.kernel.now(), by));
    }

    pub fn receive(self, frame: &[u8]) -> Result<Action, Error> {
        // An answer can be a little longer than the SYN.
        let mut output = vec![0; frame.len() + 64];
        let options = TestRunOptions {
            data_in: Some(frame),
            data_out: Some(&mut output),
            ..TestRunOptions::new()
        };
        let result = self.filter()?.test_run(options).to("run the filter")?;
        output.truncate(result.data_size_out as usize);
        match result.return_value {
            XDP_PASS => Ok(Action::Pass),
            XDP_DROP => Ok(Action::Drop),
            XDP_TX => Ok(Action::Answer(output)),
            _ => None.to("get a verdict from the filter"),
        }
    }

    /// Shows the egress program a frame that the host sends.
    pub fn send(self, frame: &[u8]) -> Result<(), Error> {
        let options = TestRunOptions { data_in: Some(frame), ..TestRunOptions::new() };
        let object = &self.kernel.object;
        object.observer(self.framing)?.test_run(options).to("run the egress program").map(drop)
    }

    /// The filter itself, for a program that calls it or a benchmark that repeats it.
    pub fn filter(self) -> Result<&'a Xdp, Error> {
        self.kernel.object.filter(self.framing)
    }
}
