//! Randomness and the time, from the operating system.

/// Bytes from the operating system's generator, fit for keys.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system provides random bytes");
    bytes
}

/// The wall clock.
pub fn now() -> baton_proto::Time {
    std::time::SystemTime::now().into()
}
