//! Runs the filter's tests on the oldest supported kernel: Debian 12's Linux 6.1, under QEMU.
//!
//! The guest has no network and no disk. It borrows this machine's programs through a read-only
//! share, so the executable that it runs is the one that `cargo test` builds.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    ebpf,
    host::{self, Tool},
};

const TOOLS: [Tool; 4] = [
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("busybox", "busybox-static"),
    ("cpio", "cpio"),
    ("nft", "nftables"),
];

/// Under `lib/modules/*/kernel`: the share, veth, tun, tc and netfilter.
const MODULES: [&str; 16] = [
    "crypto/crc32c_generic.ko",
    "drivers/net/tun.ko",
    "drivers/net/veth.ko",
    "drivers/virtio",
    "fs/9p",
    "fs/fscache",
    "fs/netfs",
    "lib/libcrc32c.ko",
    "net/802",
    "net/9p",
    "net/bridge/bridge.ko",
    "net/ipv4/netfilter/nf_defrag_ipv4.ko",
    "net/ipv6/netfilter/nf_defrag_ipv6.ko",
    "net/llc",
    "net/netfilter",
    "net/sched",
];

/// An emulated CPU cannot send these tests' floods fast enough to pass a default budget.
const TOO_FAST: [&str; 3] = ["a_million_sources", "clients_connect_through", "forged_heavily"];
const PASSED: &str = "edge-limiter: the tests passed";

pub(crate) fn test(shell: &Shell, filters: &[String]) -> Result<()> {
    host::install(shell, &[&TOOLS[..], &host::NETWORK_TOOLS].concat())?;
    ebpf::rebuild_if_stale(shell)?;
    let tests = build_tests(shell)?;
    let folder = shell.create_dir(host::target_dir(shell).join("oldest-kernel"))?;
    let _folder = shell.push_dir(&folder);
    let release = fetch_kernel(shell)?;

    let skipped = TOO_FAST.map(|name| format!("--skip {name}")).join(" ");
    println!("Linux {release}, leaving out: {}", TOO_FAST.join(", "));
    pack_initramfs(
        shell,
        &release,
        &format!("'{}' --color never {skipped} {}", tests.display(), filters.join(" ")),
    )?;
    let share = "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap";
    cmd!(shell, "timeout 1800 qemu-system-x86_64 -accel tcg -smp 2 -m 2G -nic none -no-reboot")
        .args(["-display", "none", "-virtfs", share, "-initrd", "initramfs.cpio"])
        .args(["-chardev", "stdio,id=console,logfile=console.log", "-serial", "chardev:console"])
        .args(["-kernel", &format!("package/boot/vmlinuz-{release}")])
        .args(["-append", "console=ttyS0 quiet panic=-1"])
        .quiet()
        .run()?;
    ensure!(
        shell.read_file("console.log")?.contains(PASSED),
        "the tests failed on Linux {release}"
    );
    Ok(())
}

fn build_tests(shell: &Shell) -> Result<PathBuf> {
    let messages = cmd!(shell, "cargo test --package edge-limiter-kernel --test filter --no-run")
        .arg("--message-format=json-render-diagnostics")
        .read()?;
    let (_, rest) = messages.rsplit_once(r#""executable":""#).context("cargo built no tests")?;
    Ok(rest.split('"').next().unwrap_or_default().into())
}

/// Unpacks the kernel's package without installing it, and returns its release.
fn fetch_kernel(shell: &Shell) -> Result<String> {
    if !shell.path_exists("package") {
        let found =
            cmd!(shell, "apt-cache search --names-only ^linux-image-6[.]1[.]0-[0-9]+-amd64$")
                .read()?;
        let names = found.lines().filter_map(|line| line.split(' ').next());
        let newest = names.max_by_key(|name| (name.len(), *name));
        let package =
            newest.context("apt knows no Linux 6.1; this needs Debian 12's packages for amd64")?;
        let download = shell.create_temp_dir()?;
        {
            let _folder = shell.push_dir(download.path());
            cmd!(shell, "apt-get download -qq {package}").run()?;
        }
        let archives = shell.read_dir(download.path())?;
        cmd!(shell, "dpkg-deb --extract {archives...} unpacking").quiet().run()?;
        std::fs::rename(
            shell.current_dir().join("unpacking"),
            shell.current_dir().join("package"),
        )?;
    }
    let releases = shell.read_dir("package/lib/modules")?;
    let release = releases.first().and_then(|folder| folder.file_name()).context("no modules")?;
    Ok(release.display().to_string())
}

fn pack_initramfs(shell: &Shell, release: &str, command: &str) -> Result<()> {
    shell.remove_path("root")?;
    let root = shell.create_dir("root")?;
    {
        let _folder = shell.push_dir("package");
        let kernel = Path::new("lib/modules").join(release).join("kernel");
        let modules = MODULES.iter().map(|module| kernel.join(module));
        cmd!(shell, "cp --recursive --parents {modules...} {root}").quiet().run()?;
    }
    cmd!(shell, "busybox depmod -b {root} {release}").quiet().run()?;
    shell.copy_file("/bin/busybox", shell.create_dir("root/bin")?)?;
    shell.write_file("root/init", init_script(command))?;
    cmd!(shell, "chmod +x root/init").quiet().run()?;
    let pack = "cd root && find . | cpio --quiet --create --format=newc > ../initramfs.cpio";
    Ok(cmd!(shell, "sh -c {pack}").quiet().run()?)
}

fn init_script(command: &str) -> String {
    format!(
        "#!/bin/busybox sh
        /bin/busybox mkdir -p /host /proc /sbin /usr/bin /usr/sbin
        /bin/busybox mount -t proc proc /proc
        /bin/busybox --install -s
        modprobe -a virtio_pci 9pnet_virtio 9p tun crc32c_generic
        mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 host /host
        mount -t proc proc /host/proc
        mount -t sysfs sysfs /host/sys
        mount -t devtmpfs devtmpfs /host/dev
        mount -t tmpfs tmpfs /host/run
        export PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/run
        chroot /host {command} && echo '{PASSED}'
        poweroff -f
        "
    )
}
