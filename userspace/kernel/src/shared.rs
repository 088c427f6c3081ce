//! Memory and map values shared with the programs.

#![expect(unsafe_code, reason = "the edge between this process and the BPF maps")]

use std::{io, os::fd::AsFd, ptr::NonNull};

use aya::{Pod, maps::MapData};
use ipnet::IpNet;
use parking_lot::Mutex;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use xdp_limiter_common::{
    counters::Counters,
    lists::{EntryValue, ListKey, PenaltyValue},
    presence::{self, Trie},
    state::{Identity, Settings, State, Traffic},
};

/// A type of the common crate as a map's key or value.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Plain<T>(pub(crate) T);

// SAFETY: `repr(C)` integers without padding, for which any bytes are valid.
unsafe impl Pod for Plain<Counters> {}
// SAFETY: as above.
unsafe impl Pod for Plain<EntryValue> {}
// SAFETY: as above.
unsafe impl Pod for Plain<ListKey> {}
// SAFETY: as above.
unsafe impl Pod for Plain<PenaltyValue> {}

/// The start of an array map, mapped into this process.
struct Mapping<T>(NonNull<T>);

// SAFETY: the mapping belongs to no thread, and `SharedState` orders the accesses to it.
unsafe impl<T> Send for Mapping<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Mapping<T> {}

impl<T> Mapping<T> {
    fn new(map: &MapData) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let (anywhere, map) = (std::ptr::null_mut(), map.fd().as_fd());
        // SAFETY: a new mapping aliases nothing, and the kernel refuses one longer than the map.
        let start = unsafe { mmap(anywhere, size_of::<T>(), access, MapFlags::SHARED, map, 0) }?;
        NonNull::new(start.cast()).map(Self).ok_or_else(|| io::ErrorKind::OutOfMemory.into())
    }
}

impl<T> Drop for Mapping<T> {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and no borrow of it is left.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), size_of::<T>()) };
    }
}

/// Reads whose state a map holds, whatever its layout.
pub(crate) fn identity(state: &MapData) -> io::Result<Identity> {
    let mapping = Mapping::<Identity>::new(state)?;
    // SAFETY: the mapping is aligned and live, and any bytes are a valid `Identity`.
    Ok(unsafe { mapping.0.read() })
}

/// The programs' [`State`]. Writing it takes no system call and no capability.
pub(crate) struct SharedState {
    mapping: Mapping<State>,
    /// Guards the parts that only the loader writes.
    writer: Mutex<()>,
}

impl SharedState {
    pub(crate) fn new(state: &MapData) -> io::Result<Self> {
        Ok(Self { mapping: Mapping::new(state)?, writer: Mutex::new(()) })
    }

    pub(crate) fn claim(&mut self, identity: Identity) {
        // SAFETY: the mapping is live, and `&mut self` excludes other threads.
        unsafe { (*self.mapping.0.as_ptr()).identity = identity };
    }

    pub(crate) fn traffic(&self) -> &Traffic {
        // SAFETY: the mapping is live, and `Traffic` consists of atomic words.
        unsafe { &(*self.mapping.0.as_ptr()).traffic }
    }

    pub(crate) fn settings<T>(&self, access: impl FnOnce(&mut Settings) -> T) -> T {
        let _writer = self.writer.lock();
        // SAFETY: the lock excludes other threads, and the programs only read the settings.
        access(unsafe { &mut (*self.mapping.0.as_ptr()).settings })
    }

    pub(crate) fn mark(&self, trie: Trie, network: IpNet) {
        self.presence(|words| presence::mark(words, trie, network.addr(), network.prefix_len()));
    }

    /// Runs `change`, which makes `networks` the contents of a trie. The filter in front of the
    /// trie covers the old and the new contents meanwhile, and only the new ones after a success.
    pub(crate) fn replace_presence<E>(
        &self,
        trie: Trie,
        networks: impl Iterator<Item = IpNet>,
        change: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        let mut new = vec![0; presence::WORDS];
        for network in networks {
            presence::mark(&mut new, trie, network.addr(), network.prefix_len());
        }
        let merge = |kept: u64| {
            self.presence(|words| {
                words.iter_mut().zip(&new).for_each(|(word, new)| *word = *word & kept | new);
            });
        };
        merge(u64::MAX);
        change()?;
        merge(!trie.mask());
        Ok(())
    }

    fn presence(&self, access: impl FnOnce(&mut [u64])) {
        let _writer = self.writer.lock();
        // SAFETY: the lock excludes other threads, and the programs only read the filter.
        access(unsafe { &mut (*self.mapping.0.as_ptr()).presence.words });
    }
}
