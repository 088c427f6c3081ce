//! What the gateway tells operators about its requests. Nothing here waits for whoever reads it.

mod episodes;

pub use self::episodes::{Breach, Episode};
pub(crate) use self::episodes::{Episodes, note_excess, note_refusal};
