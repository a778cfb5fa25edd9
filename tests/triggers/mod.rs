//! Runs that a schedule or a forge starts.
