//! How fast a long list loads, and what the kernel's memory pays for it.

use std::{
    collections::BTreeSet,
    fs,
    net::Ipv4Addr,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use edge_limiter_kernel::{MAX_BLOCK_LIST, MAX_PENALTIES, Penalty};
use edge_limiter_testbed::net::source;
use ipnet::{IpNet, Ipv4Net};

use crate::{ROUNDS, filter::Filter, interleaved};

const MILLION: usize = 1_000_000;

pub(crate) fn run() -> Result<()> {
    println!("\nBlock lists of random IPv4 prefixes, /24 to /32");
    let (million, most) = (random_prefixes(MILLION), random_prefixes(MAX_BLOCK_LIST));
    let before = kernel_memory()?;
    let filter = Filter::load()?;
    println!("kernel memory with empty lists     {:>7.1} MB", (kernel_memory()? - before) / 1e6);
    // Bans are all that traffic can add.
    for index in 0..MAX_PENALTIES as u32 {
        filter.penalise(source(index), Penalty::Ban, Duration::from_secs(3600))?;
    }
    let loaded = kernel_memory()?;
    println!("and with as many bans as fit       {:>7.1} MB", (loaded - before) / 1e6);
    filter.replace_block_list(million.clone(), |_, _| {})?;
    let per_entry = (kernel_memory()? - loaded) / MILLION as f64;
    println!("kernel memory for each entry       {per_entry:>7.0} bytes");

    let cases = [(&million, false), (&million, true), (&most, false)];
    let [first, swap, longest] = interleaved(ROUNDS, cases, |(list, is_swap)| {
        if !is_swap {
            filter.replace_block_list(Vec::new(), |_, _| {})?;
        }
        let (list, start) = (list.clone(), Instant::now());
        filter.replace_block_list(list, |_, _| {})?;
        Ok(start.elapsed().as_secs_f64())
    })?;
    println!("loading 1,000,000                  {first:>7.2} s");
    println!("swapping them for as many          {swap:>7.2} s");
    println!("loading 2,000,000                  {longest:>7.2} s");
    Ok(())
}

/// Different from each other, and in no order.
pub(crate) fn random_prefixes(count: usize) -> Vec<IpNet> {
    let (mut random, mut prefixes) = (fastrand::Rng::with_seed(1), BTreeSet::new());
    while prefixes.len() < count {
        let address = Ipv4Addr::from_bits(random.u32(..));
        prefixes.insert(IpNet::from(Ipv4Net::new_assert(address, random.u8(24..=32)).trunc()));
    }
    let mut prefixes = Vec::from_iter(prefixes);
    random.shuffle(&mut prefixes);
    prefixes
}

/// The whole machine's, in bytes: what maps report of themselves leaves out a trie's inner nodes.
fn kernel_memory() -> Result<f64> {
    // Memory that was freed a moment ago is returned after an RCU grace period.
    thread::sleep(Duration::from_secs(2));
    let report = fs::read_to_string("/proc/meminfo")?;
    let kibibytes = |name: &str| {
        let value = report.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"));
        value
            .and_then(|value| value.trim().parse::<f64>().ok())
            .context("cannot read /proc/meminfo")
    };
    Ok(1024.0 * (kibibytes("SUnreclaim:")? + kibibytes("VmallocUsed:")? + kibibytes("Percpu:")?))
}
