//! Pure decisions that take the time as an argument: rate algorithms, quota periods, plans, the
//! circuit breaker and escalation. Nothing here reads a clock or does I/O.

pub mod breaker;
mod calendar;
pub mod escalation;
mod key;
pub mod lease;
mod limit;
pub mod meter;
mod numbers;
mod rate;
mod rule;
mod schema;
mod subject;
pub mod text;
mod time;

pub use calendar::{Calendar, Every, Period, Zone};
pub use key::Key;
pub use limit::{Coverage, Limit, Mode, OnFailure, Over, Throttle};
pub use numbers::{Kind, Numbers, NumbersError};
pub use rate::{Capped, MAX_COUNT, Quota, Rate};
pub use rule::{Algorithm, Outcome, Pace, Rule, UNLIMITED};
pub use subject::{Digest, Source, Subject};
pub use text::ParseError;
pub use time::{Micros, Moment};
