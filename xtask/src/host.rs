//! Packages, privileges and build products on this machine.

use std::{
    env,
    ffi::OsStr,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

/// A program or a file's whole path, and the Debian package that has it.
pub(crate) type Tool = (&'static str, &'static str);

/// What a private network is made with.
pub(crate) const NETWORK_TOOLS: [Tool; 2] = [("ip", "iproute2"), ("ethtool", "ethtool")];

/// Debian starts these once they are installed, some on every address. Only their programs are wanted.
const SERVICES: [&str; 4] = ["haproxy", "nginx", "prometheus", "redis-server"];

/// Debian leaves these off an ordinary user's path.
const SYSTEM_FOLDERS: [&str; 2] = ["/usr/sbin", "/sbin"];

pub(crate) fn has(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut folders = env::split_paths(&path).chain(SYSTEM_FOLDERS.map(PathBuf::from));
    folders.any(|folder| folder.join(program).is_file())
}

pub(crate) fn install(shell: &Shell, tools: &[Tool]) -> Result<()> {
    install_with(shell, tools, &[])
}

/// For a tool that Debian has from release 13 on. Debian 12 gets it from the backports on its own
/// mirror, whose list of sources stays as it is.
pub(crate) fn install_recent(shell: &Shell, tool @ (program, _): Tool) -> Result<()> {
    if has(program) || !has("apt-get") {
        return install(shell, &[tool]);
    }
    as_root(shell, "apt-get")?.args(["update", "-qq"]).run()?;
    let mirrors = cmd!(shell, "apt-get indextargets --format '$(REPO_URI)'")
        .args(["Label: Debian", "Release: bookworm"])
        .read()?;
    let Some(mirror) = mirrors.lines().next() else { return install(shell, &[tool]) };
    let folder = shell.create_temp_dir()?;
    let sources = folder.path().join("sources.list");
    let suites = ["bookworm", "bookworm-backports"];
    shell.write_file(&sources, suites.map(|it| format!("deb {mirror} {it} main\n")).concat())?;
    let sources = format!("-oDir::Etc::SourceList={}", sources.display());
    install_with(
        shell,
        &[tool],
        &[&sources, "-oDir::Etc::SourceParts=-", "-oAPT::Get::List-Cleanup=0"],
    )
}

fn install_with(shell: &Shell, tools: &[Tool], apt_options: &[&str]) -> Result<()> {
    let missing = tools.iter().filter(|(program, _)| !has(program));
    let packages: Vec<_> = missing.map(|&(_, package)| package).collect();
    if packages.is_empty() {
        return Ok(());
    }
    ensure!(has("apt-get"), "install these first (Debian's names): {}", packages.join(", "));
    as_root(shell, "apt-get")?.args(["update", "-qq"]).args(apt_options).run()?;
    as_root(shell, "env")?
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qq", "-y"])
        .arg("--no-install-recommends")
        .args(apt_options)
        .args(&packages)
        .run()
        .with_context(|| format!("cannot install {}", packages.join(", ")))?;
    let services: Vec<_> = packages.iter().filter(|package| SERVICES.contains(package)).collect();
    if !services.is_empty() && has("systemctl") {
        let now = Path::new("/run/systemd/system").exists().then_some("--now");
        as_root(shell, "systemctl")?.args(["--quiet", "disable"]).args(now).args(services).run()?;
    }
    Ok(())
}

/// Finds a program that Debian does not have, or gets conda-forge's build if micromamba is there.
pub(crate) fn find_or_fetch(shell: &Shell, program: &str) -> Result<Option<PathBuf>> {
    if has(program) {
        return Ok(Some(program.into()));
    }
    let folder = target_dir(shell).join("tools").join(program);
    let fetched = folder.join("bin").join(program);
    if !fetched.exists() && has("micromamba") {
        cmd!(shell, "micromamba create --yes --quiet -p {folder} -c conda-forge {program}")
            .run()?;
    }
    Ok(fetched.exists().then_some(fetched))
}

pub(crate) fn is_root() -> bool {
    Path::new("/proc/self").metadata().is_ok_and(|process| process.uid() == 0)
}

/// The words that make a command run as root: none, or sudo.
pub(crate) fn root_prefix() -> Result<&'static [&'static str]> {
    if is_root() {
        return Ok(&[]);
    }
    ensure!(has("sudo"), "this needs root, and sudo is not installed; run it as root");
    Ok(&["sudo"])
}

pub(crate) fn as_root(shell: &Shell, program: impl AsRef<OsStr>) -> Result<Cmd<'_>> {
    Ok(match root_prefix()? {
        [] => shell.cmd(program.as_ref()),
        [sudo, ..] => shell.cmd(sudo).arg(program),
    })
}

pub(crate) fn target_dir(shell: &Shell) -> PathBuf {
    shell.current_dir().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Builds a package's binary as the calling user, and returns its path.
pub(crate) fn build_release(shell: &Shell, package: &str) -> Result<PathBuf> {
    install(shell, &[("cc", "build-essential")])?;
    crate::ebpf::rebuild_if_stale(shell)?;
    let target = target_dir(shell);
    cmd!(shell, "cargo build --release --package {package} --target-dir {target}").quiet().run()?;
    Ok(target.join("release").join(package))
}
