//! The user that an instance serves as, and the step down to it.

use std::{env, ffi::CString, io};

use anyhow::{Context, Result};
use edge_limiter_admin::SOCKET_NAME;
use nix::unistd::{self, Uid, User};
use rustix::{
    fs::{self, AtFlags, Dir, Gid, Mode},
    thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs},
};

use super::STATE_FILE;
use crate::state_dir::StateDir;

const OWN_FILES: [&str; 2] = [STATE_FILE, SOCKET_NAME];

/// `None` for a process that was not started as root, and stays who it is.
pub(super) struct Account(Option<User>);

impl Account {
    pub(super) fn to_become(stated: Option<&str>) -> Result<Self> {
        if !Uid::effective().is_root() {
            return Ok(Self(None));
        }
        let sudoer = env::var("SUDO_USER").ok().filter(|name| name != "root");
        let name = stated.or(sudoer.as_deref()).unwrap_or("nobody");
        let user = User::from_name(name)?;
        let user = user.with_context(|| {
            format!("there is no user {name:?} to serve as; create it, or set `user`")
        })?;
        Ok(Self(Some(user)))
    }

    pub(super) fn uid(&self) -> Option<u32> {
        self.0.as_ref().map(|user| user.uid.as_raw())
    }

    /// Gives the user the state. A folder that also serves something else keeps its owner.
    pub(super) fn take_over(&self, StateDir(folder): &StateDir) -> io::Result<()> {
        let Some(user) = &self.0 else { return Ok(()) };
        let (uid, gid) =
            (Some(fs::Uid::from_raw(user.uid.as_raw())), Some(Gid::from_raw(user.gid.as_raw())));
        let mut is_shared = Mode::from_raw_mode(fs::fstat(folder)?.st_mode).contains(Mode::SVTX);
        for entry in Dir::read_from(folder)? {
            match &*entry?.file_name().to_string_lossy() {
                name if OWN_FILES.contains(&name) => {
                    fs::chownat(folder, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?
                }
                "." | ".." | "lost+found" => {}
                _ => is_shared = true,
            }
        }
        if !is_shared {
            fs::fchown(folder, uid, gid)?;
        }
        Ok(())
    }

    /// Capabilities belong to a thread, so call this before starting any other.
    pub(super) fn assume(&self) -> Result<()> {
        if let Some(user) = self.0.as_ref().filter(|user| !user.uid.is_root()) {
            let groups = unistd::initgroups(&CString::new(user.name.as_str())?, user.gid);
            let become_user = groups
                .and_then(|()| unistd::setgid(user.gid))
                .and_then(|()| unistd::setuid(user.uid));
            become_user.with_context(|| {
                format!("cannot become the user {}; set `user` to another", user.name)
            })?;
        }
        keep_only(CapabilitySet::empty()).context("cannot give up privileges")
    }
}

/// Gives up this thread's other capabilities, for good.
pub(super) fn keep_only(wanted: CapabilitySet) -> io::Result<()> {
    let kept = capabilities(None)?.permitted & wanted;
    set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    Ok(set_no_new_privs(true)?)
}
