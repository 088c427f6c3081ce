//! From HTTP to the kernel: who is banned, and who never is.

mod bans;
mod rig;
mod safeguards;
