//! How an interface is filtered, for people and for `status`.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InterfaceStatus {
    pub name: String,
    #[serde(flatten)]
    pub state: AttachState,
    /// Why flows are not learned here. Connections without a local socket then count as floods.
    pub flows_unseen: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "mode", rename_all = "snake_case")]
pub enum AttachState {
    /// In the driver, before the kernel allocates anything for a packet.
    Native,
    /// In the network stack: the same verdicts, at a higher cost.
    Generic { why: String },
    /// The interface has gone, or the program was taken off it.
    Unfiltered { why: String },
}

impl fmt::Display for InterfaceStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        match &self.state {
            AttachState::Native => write!(formatter, "{name}: native XDP")?,
            AttachState::Generic { why } => write!(formatter, "{name}: generic XDP ({why})")?,
            AttachState::Unfiltered { why } => write!(formatter, "{name}: not filtered ({why})")?,
        }
        match &self.flows_unseen {
            Some(why) => write!(
                formatter,
                "; replies to containers and unconnected UDP sockets count against budgets, since \
                 the tc egress program could not be added ({why})"
            ),
            None => Ok(()),
        }
    }
}

/// Adds a remedy to a driver's refusal of native mode. Drivers word their reasons freely.
pub(crate) fn explain_refusal(error: &io::Error, interface: &str, mtu: u32) -> String {
    let cause = error.to_string();
    let mentions = |word| cause.to_lowercase().contains(word);
    let remedy = if mentions("mtu") {
        format!("for native mode, lower the MTU of {mtu} with `ip link set {interface} mtu 1500`")
    } else if ["queue", "ring", "channel"].into_iter().any(mentions) {
        format!("for native mode, change the number of queues with `ethtool -L {interface}`")
    } else if ["lro", "gro"].into_iter().any(mentions) {
        format!("for native mode, run `ethtool -K {interface} lro off rx-gro-hw off`")
    } else if error.kind() == io::ErrorKind::Unsupported {
        "native mode needs a driver with XDP; on a virtual device, filter the one beneath".into()
    } else {
        format!("`dmesg` may say more; the usual causes are the MTU ({mtu}) and too many queues")
    };
    format!("{cause}; {remedy}")
}
