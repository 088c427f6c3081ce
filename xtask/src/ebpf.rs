//! Builds the BPF objects. They are committed, so only those who change them need these tools.

#[path = "../../userspace/kernel/bpf/sources.rs"]
mod sources;

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::host;

const LINKER_VERSION: &str = "0.13.0";
const LLVM_CONFIG: &str = "llvm-config-22";

/// Each binary of the XDP crate, and where its object is committed.
const OBJECTS: [(&str, &str); 2] = [
    ("xdp-limiter", "userspace/kernel/bpf/xdp-limiter.o"),
    ("yardsticks", "xtask/bench-packets/yardsticks.o"),
];

pub(crate) fn rebuild_if_stale(shell: &Shell) -> Result<()> {
    if sources::is_built(&shell.current_dir())? { Ok(()) } else { rebuild(shell) }
}

pub(crate) fn rebuild(shell: &Shell) -> Result<()> {
    for (built, committed) in build(shell)? {
        shell.write_file(committed, shell.read_binary_file(built)?)?;
    }
    Ok(shell.write_file(sources::RECORD, record(shell)?)?)
}

/// Other tools give other bytes, so the objects are compared only when the versions match.
pub(crate) fn check(shell: &Shell) -> Result<()> {
    ensure!(
        sources::is_built(&shell.current_dir())?,
        "the BPF objects are older than their sources; run `cargo xtask ebpf` and commit the result"
    );
    let objects = build(shell)?;
    if shell.read_file(sources::RECORD)? != record(shell)? {
        println!("The BPF objects build. Not compared: {} names other tools.", sources::RECORD);
        return Ok(());
    }
    for (built, committed) in objects {
        ensure!(
            shell.read_binary_file(built)? == shell.read_binary_file(committed)?,
            "{committed} is not what its sources build; run `cargo xtask ebpf`"
        );
    }
    println!("The BPF objects match their sources byte for byte.");
    Ok(())
}

/// Cargo, set up for the XDP crate. The shell must be in that crate's folder when it runs.
pub(crate) fn cargo<'a>(shell: &'a Shell, subcommand: &str, target: &Path) -> Cmd<'a> {
    cmd!(shell, "cargo {subcommand} --release --locked --target-dir {target}")
        .env("RUSTC_BOOTSTRAP", "1")
        .env_remove("RUSTFLAGS")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .quiet()
}

pub(crate) fn target_dir(shell: &Shell) -> PathBuf {
    host::target_dir(shell).join("bpf")
}

fn build(shell: &Shell) -> Result<Vec<(PathBuf, &'static str)>> {
    install_core_sources(shell)?;
    install_linker(shell)?;
    let (target, strip) = (target_dir(shell), llvm_prefix(shell)?.join("bin/llvm-strip"));
    let _folder = shell.push_dir(stage(shell, &target)?);
    let remapping = path_remapping(shell)?;
    cargo(shell, "build", &target).args(["--config", &remapping]).run()?;

    let mut objects = Vec::new();
    for (binary, committed) in OBJECTS {
        let built = target.join("bpfel-unknown-none/release").join(binary);
        let stripped = built.with_extension("o");
        cmd!(shell, "{strip} --strip-debug {built} -o {stripped}").quiet().run()?;
        objects.push((stripped, committed));
    }
    Ok(objects)
}

/// Copies both crates into one workspace. Cargo hashes the absolute path of a crate that is outside
/// its workspace into symbol names, so each checkout would otherwise build other bytes.
fn stage(shell: &Shell, target: &Path) -> Result<PathBuf> {
    let stage = target.join("sources");
    shell.remove_path(&stage)?;
    let common = shell.create_dir(stage.join("common"))?;
    cmd!(shell, "cp -R xdp-limiter/.cargo xdp-limiter/Cargo.lock xdp-limiter/src {stage}")
        .quiet()
        .run()?;
    cmd!(shell, "cp -R xdp-limiter-common/src {common}").quiet().run()?;
    let manifest = shell.read_file("xdp-limiter/Cargo.toml")?;
    shell.write_file(
        stage.join("Cargo.toml"),
        manifest.replace("../xdp-limiter-common", "common"),
    )?;
    let version = env!("CARGO_PKG_VERSION");
    let manifest = format!(
        "package = {{ name = 'xdp-limiter-common', version = '{version}', edition = '2024' }}"
    );
    shell.write_file(common.join("Cargo.toml"), manifest)?;
    Ok(stage)
}

/// The objects' line tables name source files, and must not depend on where those are.
fn path_remapping(shell: &Shell) -> Result<String> {
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let registries = cargo_home.context("cannot find Cargo's folder")?.join("registry/src");
    let mut folders = vec![(shell.current_dir(), "."), (core_sources(shell)?, "rust")];
    folders.extend(shell.read_dir(registries)?.into_iter().map(|registry| (registry, "crates")));
    let flags: Vec<_> = folders
        .iter()
        .map(|(folder, name)| format!("--remap-path-prefix={}={name}", folder.display()))
        .collect();
    Ok(format!("target.bpfel-unknown-none.rustflags={flags:?}"))
}

fn record(shell: &Shell) -> Result<String> {
    Ok(format!(
        "{}\n{}\n{}\nLLVM {}\n",
        sources::fingerprint(&shell.current_dir())?,
        cmd!(shell, "rustc --version").read()?,
        cmd!(shell, "bpf-linker --version").read()?,
        cmd!(shell, "{LLVM_CONFIG} --version").read()?,
    ))
}

fn core_sources(shell: &Shell) -> Result<PathBuf> {
    Ok(PathBuf::from(cmd!(shell, "rustc --print sysroot").read()?).join("lib/rustlib/src"))
}

/// The BPF target has no prebuilt `core`.
pub(crate) fn install_core_sources(shell: &Shell) -> Result<()> {
    let folder = core_sources(shell)?;
    if folder.join("rust/library/core").exists()
        || cmd!(shell, "rustup component add rust-src").run().is_ok()
    {
        return Ok(());
    }
    if !host::has("micromamba") {
        bail!("the XDP program needs Rust's sources; install rust-src for this toolchain");
    }
    let version = cmd!(shell, "rustc --version").read()?;
    let version = version.split(' ').nth(1).context("rustc gave no version")?;
    let prefix = folder.with_file_name("conda-rust-src");
    cmd!(shell, "micromamba create -q -y -p {prefix} -c conda-forge --no-deps rust-src={version}")
        .run()?;
    Ok(std::os::unix::fs::symlink(prefix.join("lib/rustlib/src"), folder)?)
}

fn install_linker(shell: &Shell) -> Result<()> {
    host::install(shell, &[(LLVM_CONFIG, "llvm-22-dev"), ("cc", "build-essential")])?;
    let installed = cmd!(shell, "bpf-linker --version").quiet().ignore_stderr().read();
    if installed.is_ok_and(|version| version.ends_with(LINKER_VERSION)) {
        return Ok(());
    }
    let prefix = llvm_prefix(shell)?;
    let path = format!("{}/bin:{}", prefix.display(), env::var("PATH")?);
    cmd!(shell, "cargo install bpf-linker --version {LINKER_VERSION} --locked")
        .args(["--no-default-features", "--features", "llvm-22"])
        .env("LLVM_PREFIX", prefix)
        .env("PATH", path)
        .run()
        .context("cannot install bpf-linker")
}

fn llvm_prefix(shell: &Shell) -> Result<PathBuf> {
    Ok(cmd!(shell, "{LLVM_CONFIG} --prefix").read()?.into())
}
