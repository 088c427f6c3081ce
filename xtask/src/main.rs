//! The project's chores.

mod bench;
mod ebpf;
mod host;
mod oldest_kernel;
mod package;
mod run;
mod soak;
mod test;

use std::{env, path::Path};

use anyhow::{Context, Result, bail};
use xshell::Shell;

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  run [--exit]              Flood a sample API on a private veth pair and show the result
  run --iface NAME [ARGS]   Build, then start `edge-limiter run` with sudo
  ctl ARGS                  Send a command to the instance that `run` started
  test [ARGS]               Install what is missing and run every test; ARGS go to `cargo test`
  test-oldest-kernel        Run the filter's tests on Linux 6.1 under QEMU
  lint                      Check formatting and run clippy, on the XDP program too
  ebpf [--check]            Rebuild the BPF objects, or check that they match their sources
  package                   Make a .deb in target/package
  bench [NAME]              Measure `packets`, `decisions` or `http` against the usual designs
  soak [--minutes N]        Run a fleet through floods and faults, and check its counts
";

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let (command, rest) = arguments.split_first().map_or(("help", &[][..]), |(c, rest)| (c, rest));
    let shell = Shell::new()?;
    shell.change_dir(root()?);
    match (command, rest) {
        ("run", _) => run::run(&shell, rest),
        ("ctl", _) => run::control(&shell, rest),
        ("test", _) => test::test(&shell, rest),
        ("test-oldest-kernel", _) => oldest_kernel::test(&shell, rest),
        ("lint", []) => test::lint(&shell),
        ("ebpf", []) => ebpf::rebuild(&shell),
        ("ebpf", [flag]) if flag == "--check" => ebpf::check(&shell),
        ("package", []) => package::package(&shell),
        ("bench", _) => bench::bench(&shell, rest),
        ("soak", _) => soak::soak(&shell, rest),
        ("help" | "--help" | "-h", _) => {
            print!("{USAGE}");
            Ok(())
        }
        _ => bail!("unknown command `{}`\n\n{USAGE}", arguments.join(" ")),
    }
}

fn root() -> Result<&'static Path> {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask is not inside the repository")
}
