//! Identifies the sources of the committed BPF objects. Shared by the build script and xtask.

use std::{fs, io, path::Path};

use sha2::{Digest, Sha256};

/// Paths start at the repository's root.
pub(crate) const INPUTS: [&str; 5] = [
    "xdp-limiter/.cargo/config.toml",
    "xdp-limiter/Cargo.lock",
    "xdp-limiter/Cargo.toml",
    "xdp-limiter/src",
    "xdp-limiter-common/src",
];

/// The first line is [`fingerprint`]; the rest names the tools that built the objects.
pub(crate) const RECORD: &str = "userspace/kernel/bpf/built-from.txt";

pub(crate) fn is_built(root: &Path) -> io::Result<bool> {
    let record = fs::read_to_string(root.join(RECORD)).unwrap_or_default();
    Ok(record.lines().next() == Some(&fingerprint(root)?))
}

pub(crate) fn fingerprint(root: &Path) -> io::Result<String> {
    let mut hash = Sha256::new();
    for input in INPUTS {
        absorb(&mut hash, root, input)?;
    }
    let digits: String = hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(format!("sources {digits}"))
}

fn absorb(hash: &mut Sha256, root: &Path, name: &str) -> io::Result<()> {
    let path = root.join(name);
    if path.is_dir() {
        let mut children = fs::read_dir(path)?
            .map(|child| Ok(child?.file_name()))
            .collect::<io::Result<Vec<_>>>()?;
        children.sort();
        for child in children {
            absorb(hash, root, &format!("{name}/{}", child.display()))?;
        }
    } else if [".rs", ".toml", ".lock"].iter().any(|ending| name.ends_with(ending)) {
        // A checkout may have converted the line endings.
        hash.update(format!("{name}\0{}\0", fs::read_to_string(path)?.replace('\r', "")));
    }
    Ok(())
}
