//! Several instances on one Redis.

mod exactness;
mod faults;
mod rig;
mod spreading;
