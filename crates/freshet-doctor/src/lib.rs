//! Finds what is wrong with a running job. Does no I/O, and has no clock.
