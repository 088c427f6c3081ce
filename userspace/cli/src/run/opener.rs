//! A small process that opens the files that the serving user may not, so that a configuration or
//! a key that only root can read is still reloaded and renewed.
//!
//! It keeps one capability, opens only the paths that it was started with, reads nothing but their
//! numbers from its parent, and ends with its parent.

use std::{
    env,
    fs::{self, File},
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{fs::MetadataExt, net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{self, Command},
    sync::{Mutex, PoisonError},
};

use rustix::{
    io::retry_on_intr,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
    },
    thread::CapabilitySet,
};

use super::account::keep_only;

/// The first argument of a process that is to be the opener. The paths follow.
const ROLE: &str = "--file-opener";

/// Does not return if this process was started by [`start_if_needed`].
pub(crate) fn run_if_requested() {
    let mut arguments = env::args_os().skip(1);
    if arguments.next().is_some_and(|role| role == ROLE) {
        // It ends with an error when its parent goes, and the parent has the caller to tell.
        let _ = answer(&arguments.map(PathBuf::from).collect::<Vec<_>>());
        process::exit(0);
    }
}

/// Call it as root, before becoming the user `uid`.
pub(super) fn start_if_needed(mut paths: Vec<PathBuf>, uid: u32) -> io::Result<()> {
    paths.retain(|path| is_out_of_reach(path, uid).unwrap_or(false));
    if paths.is_empty() {
        return Ok(());
    }
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("edge-opener").arg(ROLE).args(&paths).env_clear().process_group(0);
    command.stdin(OwnedFd::from(theirs)).spawn()?;
    let ours = Mutex::new(ours);
    edge_limiter_config::open_through(Box::new(move |path| {
        let number = paths.iter().position(|known| known == path)?;
        Some(ask(&ours.lock().unwrap_or_else(PoisonError::into_inner), number))
    }));
    Ok(())
}

/// Whether the user can neither read the file nor make its path lead to another. If it could do
/// the second, it would have the opener fetch any file of the host.
fn is_out_of_reach(path: &Path, uid: u32) -> io::Result<bool> {
    let mut is_closed = false;
    for whole in [std::path::absolute(path)?, path.canonicalize()?] {
        for step in whole.ancestors() {
            let (link, target) = (fs::symlink_metadata(step)?, fs::metadata(step)?);
            let others_can_replace_entries =
                target.is_dir() && target.mode() & 0o022 != 0 && target.mode() & 0o1000 == 0;
            if link.uid() == uid || target.uid() == uid || others_can_replace_entries {
                return Ok(false);
            }
            is_closed |= target.mode() & if target.is_dir() { 0o001 } else { 0o004 } == 0;
        }
    }
    Ok(is_closed)
}

fn ask(mut opener: &UnixStream, number: usize) -> io::Result<File> {
    opener.write_all(&number.to_ne_bytes())?;
    let (mut errno, mut space) =
        ([0; 4], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut extra = RecvAncillaryBuffer::new(&mut space);
    retry_on_intr(|| {
        recvmsg(opener, &mut [IoSliceMut::new(&mut errno)], &mut extra, RecvFlags::CMSG_CLOEXEC)
    })?;
    let file = extra.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    file.map(File::from).ok_or_else(|| io::Error::from_raw_os_error(i32::from_ne_bytes(errno)))
}

fn answer(paths: &[PathBuf]) -> io::Result<()> {
    keep_only(CapabilitySet::DAC_READ_SEARCH)?;
    let mut parent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    loop {
        let mut number = [0; size_of::<usize>()];
        parent.read_exact(&mut number)?;
        let file =
            File::open(paths.get(usize::from_ne_bytes(number)).ok_or(io::ErrorKind::InvalidInput)?);
        let errno = file.as_ref().err().and_then(io::Error::raw_os_error).unwrap_or(0);
        let (files, mut space): (Vec<_>, _) = (
            file.iter().map(File::as_fd).collect(),
            [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))],
        );
        let mut extra = SendAncillaryBuffer::new(&mut space);
        extra.push(SendAncillaryMessage::ScmRights(&files));
        sendmsg(&parent, &[IoSlice::new(&errno.to_ne_bytes())], &mut extra, SendFlags::empty())?;
    }
}
