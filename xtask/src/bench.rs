//! Benchmarks, each beside what it is compared with.

use anyhow::{Result, bail};
use xshell::Shell;

use crate::host::{self, Tool};

const HTTP_PEERS: &[Tool] = &[
    ("goaccess", "goaccess"),
    ("h2load", "nghttp2-client"),
    ("haproxy", "haproxy"),
    ("nginx", "nginx"),
    ("redis-server", "redis-server"),
    ("wrk", "wrk"),
    ("/usr/lib/nginx/modules/ngx_http_lua_module.so", "libnginx-mod-http-lua"),
    ("/usr/share/lua/5.1/nginx/redis.lua", "lua-nginx-redis"),
];

pub(crate) fn bench(shell: &Shell, arguments: &[String]) -> Result<()> {
    match arguments.split_first() {
        None => [packets, decisions, http].iter().try_for_each(|bench| bench(shell, &[])),
        Some((name, rest)) if name == "packets" => packets(shell, rest),
        Some((name, rest)) if name == "decisions" => decisions(shell, rest),
        Some((name, rest)) if name == "http" => http(shell, rest),
        Some((name, _)) => {
            bail!("there is no benchmark `{name}`; choose `packets`, `decisions` or `http`")
        }
    }
}

fn packets(shell: &Shell, arguments: &[String]) -> Result<()> {
    host::install(
        shell,
        &[&host::NETWORK_TOOLS[..], &[("nft", "nftables"), ("iperf3", "iperf3")]].concat(),
    )?;
    let bench = host::build_release(shell, "edge-limiter-bench-packets")?;
    Ok(host::as_root(shell, bench)?.args(arguments).quiet().run()?)
}

fn decisions(shell: &Shell, arguments: &[String]) -> Result<()> {
    host::install(shell, &[("redis-server", "redis-server")])?;
    let bench = host::build_release(shell, "edge-limiter-bench-decisions")?;
    Ok(shell.cmd(bench).args(arguments).quiet().run()?)
}

fn http(shell: &Shell, arguments: &[String]) -> Result<()> {
    host::install(shell, &[&host::NETWORK_TOOLS, HTTP_PEERS].concat())?;
    let traefik = host::find_or_fetch(shell, "traefik")?;
    if traefik.is_none() {
        eprintln!("Traefik is left out. To measure it too, install it or micromamba.");
    }
    let binary = host::build_release(shell, "edge-limiter")?;
    let bench = host::build_release(shell, "edge-limiter-bench-http")?;
    // One scenario makes a private network and attaches the filter.
    let bench = host::as_root(shell, bench)?.arg("--binary").arg(binary);
    let traefik = traefik.iter().flat_map(|path| ["--traefik".as_ref(), path.as_os_str()]);
    Ok(bench.args(traefik).args(arguments).quiet().run()?)
}
