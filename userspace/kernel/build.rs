//! Refuses to embed a BPF object that was built from other sources than those in the tree.

use std::{io, path::Path};

#[path = "bpf/sources.rs"]
mod sources;

fn main() -> io::Result<()> {
    let root = Path::new("../..");
    for input in sources::INPUTS.iter().chain([&sources::RECORD]) {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
    if !sources::is_built(root)? {
        println!(
            "cargo::error=the XDP program's sources have changed since its object was built; \
             run `cargo xtask ebpf`"
        );
    }
    Ok(())
}
