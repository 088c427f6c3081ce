//! The kernel tier as an operator meets it: the real binary on one end of a veth pair.

mod floods;
mod host;
mod lists;
mod privileges;
mod restarts;
