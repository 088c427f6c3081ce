//! The list of a fleet's nodes.

use edge_limiter_limits::{Micros, Moment};
use serde::{Deserialize, Serialize};

use super::Link;
use crate::Error;

/// How long a node that has gone silent stays on the list.
const LISTED_FOR: Micros = Micros::from_seconds(5);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// New with each start.
    pub id: String,
    pub name: String,
    pub version: String,
    pub started: Moment,
    pub seen: Moment,
    pub is_this_one: bool,
}

impl Node {
    pub(crate) fn new(name: String, started: Moment) -> Self {
        let (id, version) =
            (format!("{:012x}", fastrand::u64(..1 << 48)), env!("CARGO_PKG_VERSION").to_owned());
        Self { id, name, version, started, seen: started, is_this_one: true }
    }
}

impl Link {
    /// Puts `this` on the list or takes it off, and returns the list, oldest first.
    pub(crate) async fn roll_call(
        &self,
        this: &Node,
        is_present: bool,
    ) -> Result<Vec<Node>, Error> {
        let (key, slot) = self.fleet_key("nodes");
        let mut command = redis::cmd("EVAL");
        command.arg((include_str!("lua/nodes.lua"), 1, key, LISTED_FOR.0, &this.id));
        if is_present {
            command.arg(serde_json::to_string(this)?);
        }
        let asked = self.clock().now();
        let ((now, listed), _): ((u64, Vec<String>), _) = self.query(slot, command).await?;
        self.observe(asked, Moment(now));

        let parse = |entry: &String| {
            let (seen, json) = entry.split_once(' ').ok_or(Error::Reply)?;
            let node: Node = serde_json::from_str(json)?;
            Ok(Node {
                seen: Moment(seen.parse().map_err(|_| Error::Reply)?),
                is_this_one: node.id == this.id,
                ..node
            })
        };
        let mut nodes = listed.iter().map(parse).collect::<Result<Vec<_>, Error>>()?;
        nodes.sort_by_key(|node| node.started);
        Ok(nodes)
    }
}
