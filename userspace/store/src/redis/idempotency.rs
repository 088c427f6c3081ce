//! Calls to the script for idempotency keys.

use edge_limiter_limits::Micros;
use redis::Value;

use super::Link;
use crate::{Error, Swap, Swapped};

impl Link {
    pub(crate) async fn swap_key(&self, swap: &Swap) -> Result<Swapped, Error> {
        let tally = format!("{}:{{{}}}:idempotency", self.0.node.prefix, swap.owner);
        let mut command = redis::cmd("EVAL");
        command.arg((
            include_str!("lua/idempotency.lua"),
            2,
            format!("{tally}:{}", swap.key),
            tally,
        ));
        for value in [&swap.expected, &swap.new] {
            command.arg(value.as_deref().unwrap_or_default());
        }
        command.arg((swap.keep_for.0.div_ceil(1000), swap.growth(), swap.budget));
        match self.query(self.slot(swap.owner), command).await?.0 {
            Value::Int(0) => Ok(Swapped::Done),
            Value::Int(millis) => Ok(Swapped::Full(Micros::from_millis(millis.unsigned_abs()))),
            Value::BulkString(found) => Ok(Swapped::Found(found)),
            _ => Err(Error::Reply),
        }
    }
}
