"""The sections of `bench/compare`. Each has `measure(rig)`, which yields its rows."""
