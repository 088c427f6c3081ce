//! The programs of `xdp-limiter/src/bin/yardsticks.rs`.

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{
        ProgramArray,
        lpm_trie::{Key, LpmTrie},
    },
    programs::{Xdp, XdpMode, xdp::XdpLink},
};
use edge_limiter_testbed::net::Namespace;
use ipnet::IpNet;

pub(crate) struct Yardsticks(Ebpf);

impl Yardsticks {
    pub(crate) fn load() -> Result<Self> {
        let mut object = Ebpf::load(aya::include_bytes_aligned!("../yardsticks.o"))?;
        for (_, program) in object.programs_mut() {
            <&mut Xdp>::try_from(program)?.load()?;
        }
        Ok(Self(object))
    }

    pub(crate) fn program(&self, name: &str) -> Result<&Xdp> {
        Ok(self.0.program(name).context("no such yardstick")?.try_into()?)
    }

    /// It stays attached until the link is dropped.
    pub(crate) fn attach(
        &mut self,
        name: &str,
        namespace: &Namespace,
        device: &str,
    ) -> Result<XdpLink> {
        let program: &mut Xdp =
            self.0.program_mut(name).context("no such yardstick")?.try_into()?;
        let link = namespace.enter(|| program.attach(device, XdpMode::Driver))?;
        Ok(program.take_link(link)?)
    }

    /// Fills the usual design's trie.
    pub(crate) fn block(&mut self, networks: &[IpNet]) -> Result<()> {
        let mut trie: LpmTrie<_, [u8; 4], u8> =
            self.0.map_mut("BLOCKED").context("no trie")?.try_into()?;
        for network in networks {
            if let IpNet::V4(network) = network {
                trie.insert(&Key::new(network.prefix_len().into(), network.addr().octets()), 1, 0)?;
            }
        }
        Ok(())
    }

    /// The program that gives a frame a random source and then runs `measured`.
    pub(crate) fn with_random_sources(&mut self, measured: &Xdp) -> Result<&Xdp> {
        let mut calls: ProgramArray<_> =
            self.0.map_mut("MEASURED").context("no array")?.try_into()?;
        calls.set(0, measured.fd()?, 0)?;
        self.program("random_source")
    }
}
