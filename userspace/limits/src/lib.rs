//! Pure decisions that take the time as an argument.
