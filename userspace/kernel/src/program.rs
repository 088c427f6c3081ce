//! Loads the embedded object into the kernel.

use std::{
    collections::BTreeMap,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::PathBuf,
};

use aya::{
    Ebpf, EbpfLoader,
    maps::{Map, MapData},
    programs::{Program, ProgramError, SchedClassifier, Xdp},
};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};
use xdp_limiter_common::packet::Framing;

use crate::{Error, error::Attempt, instance};

const JIFFIES_READER: &str = "edge_jiffies";
/// The filter and its egress companion for Ethernet, then for bare IP.
const ATTACHABLE: [&str; 4] = ["edge_limiter", "edge_flows", "edge_limiter_ip", "edge_flows_ip"];

/// The loaded programs, and the maps that nobody has taken yet.
pub(crate) struct Object(pub(crate) Ebpf);

impl Object {
    pub(crate) fn load(adopted: &BTreeMap<&str, MapData>, verbose: bool) -> Result<Self, Error> {
        // At level zero the verifier removes the logging code.
        let log_level = if verbose { u8::MAX } else { 0 };
        let mut loader = EbpfLoader::new();
        loader.btf(None).override_global(aya_log::LEVEL, &log_level, true);

        // aya takes existing maps only by path, so they pass through a mount that nobody else sees.
        let pins = (!adopted.is_empty()).then(private_bpf_file_system).transpose();
        let pins = pins.to("mount a BPF file system")?;
        if let Some(pins) = &pins {
            for (name, map) in adopted {
                let path = PathBuf::from(format!("/proc/self/fd/{}/{name}", pins.as_raw_fd()));
                map.pin(&path).to("adopt a map")?;
                loader.map_pin_path(name, path);
            }
        }
        let object = aya::include_bytes_aligned!("../bpf/xdp-limiter.o");
        let mut object = loader.load(object).to("create the maps")?;
        for (_, program) in object.programs_mut() {
            verify(program).map_err(|error| Error::Refused(error.into()))?;
        }
        Ok(Self(object))
    }

    pub(crate) fn take_map(&mut self, name: &str) -> Result<Map, Error> {
        self.0.take_map(name).to("find a map in the object")
    }

    pub(crate) fn jiffies_reader(&self) -> Result<&Xdp, Error> {
        self.program(JIFFIES_READER)
    }

    pub(crate) fn filter(&self, framing: Framing) -> Result<&Xdp, Error> {
        self.program(ATTACHABLE[filter_index(framing)])
    }

    pub(crate) fn observer(&self, framing: Framing) -> Result<&SchedClassifier, Error> {
        self.program(ATTACHABLE[filter_index(framing) + 1])
    }

    pub(crate) fn attachable_ids(&self) -> Result<[u32; 4], Error> {
        let mut ids = [0; 4];
        for (id, name) in ids.iter_mut().zip(ATTACHABLE) {
            let program = self.0.program(name).to("find a program in the object")?;
            *id = program.info().to("identify a program")?.id();
        }
        Ok(ids)
    }

    fn program<'a, P>(&'a self, name: &str) -> Result<&'a P, Error>
    where
        &'a P: TryFrom<&'a Program, Error = ProgramError>,
    {
        let program = self.0.program(name).to("find a program in the object")?;
        program.try_into().to("find a program in the object")
    }
}

/// Descriptors of the attachable programs, in a form that another process can rebuild.
pub(crate) struct Programs {
    pub(crate) ids: [u32; 4],
    descriptors: Vec<aya::programs::ProgramFd>,
}

impl Programs {
    pub(crate) fn open(ids: [u32; 4]) -> Result<Self, Error> {
        let open = |id| instance::program(id).to("find a program")?.fd().to("open a program");
        Ok(Self { ids, descriptors: ids.into_iter().map(open).collect::<Result<_, _>>()? })
    }

    pub(crate) fn filter(&self, framing: Framing) -> BorrowedFd<'_> {
        self.descriptors[filter_index(framing)].as_fd()
    }

    pub(crate) fn observer(&self, framing: Framing) -> BorrowedFd<'_> {
        self.descriptors[filter_index(framing) + 1].as_fd()
    }
}

fn filter_index(framing: Framing) -> usize {
    match framing {
        Framing::Ethernet => 0,
        Framing::BareIp => 2,
    }
}

fn verify(program: &mut Program) -> Result<(), ProgramError> {
    match program {
        Program::Xdp(program) => program.load(),
        Program::SchedClassifier(program) => program.load(),
        _ => Err(ProgramError::UnexpectedProgramType),
    }
}

fn private_bpf_file_system() -> rustix::io::Result<OwnedFd> {
    let context = fsopen("bpf", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
}
