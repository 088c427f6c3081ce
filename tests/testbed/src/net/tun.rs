//! A tun device, whose frames have no Ethernet header.

use std::{fs::File, io::Write, os::fd::AsRawFd};

use anyhow::{Context, Result, ensure};

use super::Namespace;

/// Deleted on drop.
pub struct Tun(File);

impl Tun {
    pub const DEVICE: &str = "tun0";

    /// `address` is the namespace's own, with its prefix length.
    #[expect(unsafe_code, reason = "a tun device is made with an ioctl")]
    pub fn new(namespace: &Namespace, address: &str) -> Result<Self> {
        let open = || File::options().read(true).write(true).open("/dev/net/tun");
        let file = namespace.enter(open).context("cannot open /dev/net/tun")?;
        // A `struct ifreq`: the name, then the flags.
        let mut request = [0; size_of::<libc::ifreq>()];
        request[..Self::DEVICE.len()].copy_from_slice(Self::DEVICE.as_bytes());
        let flags = (libc::IFF_TUN | libc::IFF_NO_PI) as u16;
        request[libc::IFNAMSIZ..][..2].copy_from_slice(&flags.to_ne_bytes());
        // SAFETY: the kernel reads and writes one `ifreq`, which is the size of `request`.
        let result =
            unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) };
        ensure!(result == 0, "cannot make a tun device: {}", std::io::Error::last_os_error());
        namespace.ip(&format!("address add {address} dev {0}\nlink set {0} up", Self::DEVICE))?;
        Ok(Self(file))
    }

    /// Makes the device receive an IP packet.
    pub fn deliver(&self, packet: &[u8]) -> Result<()> {
        Ok((&self.0).write_all(packet)?)
    }
}
