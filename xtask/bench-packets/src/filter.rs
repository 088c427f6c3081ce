//! The product's filter, and the floods that it is measured under.

use std::{ops::Deref, time::Duration};

use anyhow::Result;
use edge_limiter_kernel::{Attachments, Kernel, Options};
use edge_limiter_testbed::net::{Flood, FloodKind, Network, SERVER_DEVICE, source};
use tempfile::TempDir;

pub(crate) const PORT: u16 = 80;

/// Loaded with the default policy.
pub(crate) struct Filter {
    kernel: Kernel,
    _state_dir: TempDir,
}

impl Filter {
    pub(crate) fn load() -> Result<Self> {
        let state_dir = TempDir::new()?;
        let kernel = Kernel::load(&Options { state_dir: state_dir.path().into(), verbose: false })?;
        Ok(Self { kernel, _state_dir: state_dir })
    }

    pub(crate) fn protect(&self, network: &Network) -> Result<Attachments> {
        Ok(network.server.enter(|| self.attach(&[SERVER_DEVICE.into()]))?)
    }
}

impl Deref for Filter {
    type Target = Kernel;

    fn deref(&self) -> &Kernel {
        &self.kernel
    }
}

/// 100,000 SYNs a second from 65,536 forged sources.
pub(crate) fn forged_syn_flood(duration: Duration) -> Flood {
    // An odd step visits every address once, and neighbours far apart.
    let sources = (0..1 << 16).map(|index: u32| source(index * 40_503 % (1 << 16))).collect();
    Flood { kind: FloodKind::Syn(PORT), sources, packets_per_second: 100_000, duration }
}
