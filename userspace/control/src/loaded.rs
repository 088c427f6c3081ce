//! A configuration with every file that it names, read and checked before anything changes.

use std::sync::Arc;

use edge_limiter_config::{Config, Located, Problem};
use edge_limiter_gateway::Setup;
use edge_limiter_kernel::{self as kernel, MAX_BLOCK_LIST};
use ipnet::IpNet;

use crate::{Error, budgets, error::refuse};

pub struct Loaded {
    pub(crate) config: Arc<Config>,
    pub(crate) setup: Arc<Setup>,
    pub(crate) trusted_proxies: Vec<IpNet>,
    pub(crate) block_list: Vec<IpNet>,
}

impl Loaded {
    pub fn read(config: Config) -> Result<Self, Error> {
        // At a reload this is a file that a failed write has emptied, and it must close no listener.
        if config.has_nothing_to_do() {
            refuse!(
                "there is nothing to do; add `upstreams` or `kernel.interfaces` to a file from \
                 `edge-limiter init`, or start with --upstream URL or --iface NAME"
            );
        }
        let (trusted_proxies, block_list) = checked_lists(&config)?;
        for token in
            config.admin.iter().flat_map(|admin| [&admin.token, &admin.read_token]).flatten()
        {
            token.reveal().map_err(|problem| config.locate(problem))?;
        }
        let config = Arc::new(config);
        let setup = Setup::load(config.clone())?;
        Ok(Self { config, setup, trusted_proxies, block_list })
    }
}

/// Finds the mistakes that only the kernel's bounds or the lists' contents reveal. It needs no
/// privileges, and passes over lists that are missing.
pub fn validate(config: &Config) -> Result<(), Error> {
    let mut config = config.clone();
    config.kernel.block_files.retain(|file| file.exists());
    config.trusted_proxies.files.retain(|file| file.exists());
    checked_lists(&config).map(drop)
}

fn checked_lists(config: &Config) -> Result<(Vec<IpNet>, Vec<IpNet>), Error> {
    check_budgets(config).map_err(|problem| config.locate(problem))?;
    let proxies = config.read_trusted_proxies()?;
    let blocked = config.read_lists(&config.kernel.block_files)?;
    if blocked.len() > MAX_BLOCK_LIST {
        return Err(kernel::Error::BlockListTooLong(blocked.len()).into());
    }
    Ok((proxies, blocked))
}

fn check_budgets(config: &Config) -> Result<(), Problem> {
    let section = &config.kernel;
    let Err(error) = budgets::file_policy(section).validate() else { return Ok(()) };
    // The kernel names a budget, not its line: find the one that is wrong on its own.
    let classes = [&section.per_source, &section.per_prefix, &section.unverified];
    let of_classes =
        classes.into_iter().flat_map(|level| level.values()).map(|own| (own.line, own.value));
    let of_ports = section.ports.values().flat_map(|port| {
        [port.per_source, port.per_prefix, port.unverified]
            .into_iter()
            .flatten()
            .map(|own| (port.line, own))
    });
    let wrong = of_classes.chain(of_ports).find(|(_, own)| {
        let limits = kernel::Limits {
            per_source: Some(budgets::budget(own.rate, own.burst)),
            ..Default::default()
        };
        kernel::Policy { classes: [(kernel::Class::Udp, limits)].into(), ..Default::default() }
            .validate()
            .is_err()
    });
    Err(Located { value: (), line: wrong.and_then(|(line, _)| line) }
        .problem(format!("kernel: {error}")))
}
