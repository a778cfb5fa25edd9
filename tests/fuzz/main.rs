//! A seeded mutation fuzzer for the parsers that read what others wrote. It has no coverage feedback.
//!
//! `FUZZ_SEED` picks the inputs, and `FUZZ_SCALE` multiplies their number. See docs/faults.md.

mod bundles;
#[path = "../chaos/dice.rs"]
mod dice;
mod documents;
mod family;
// The worker keeps these two private, and they use nothing but `std`.
#[allow(dead_code)]
#[path = "../../worker/src/guest/frame.rs"]
mod frame;
mod guest;
mod memory;
#[allow(dead_code)]
#[path = "../../worker/src/guest/message.rs"]
mod message;
mod mutate;

use std::panic::{AssertUnwindSafe, catch_unwind};

use dice::{Dice, setting};

/// What one input may make a parser hold at once. No input is above about 1 MiB.
const MOST_BYTES: usize = 64 << 20;

/// Gives `parse` each input that `make` comes up with. `parse` says whether it accepted the input, and panics if that
/// was wrong.
fn fuzz(name: &str, cases: usize, make: impl Fn(&mut Dice) -> Vec<u8>, parse: impl Fn(&[u8]) -> bool) {
    let (seed, cases) = (setting("FUZZ_SEED", 1), cases * setting("FUZZ_SCALE", 1));
    let (mut dice, mut accepted, mut most) = (Dice(seed as u64), 0, 0);
    for case in 0..cases {
        let input = make(&mut dice);
        let (verdict, peak) = memory::peak_of(|| catch_unwind(AssertUnwindSafe(|| parse(&input))).ok());
        let Some(verdict) = verdict.filter(|_| peak <= MOST_BYTES) else {
            let path = format!("{}/fuzz-{name}-{seed}-{case}", env!("CARGO_TARGET_TMPDIR"));
            std::fs::write(&path, input).expect("save the input");
            panic!("{name} panicked or held too much ({peak} bytes) on the input that is now in {path}");
        };
        (accepted, most) = (accepted + usize::from(verdict), most.max(peak));
    }
    println!("{name}: {cases} inputs, {accepted} accepted, at most {} KiB held", most >> 10);
    assert!(0 < accepted && accepted < cases, "the inputs of {name} all fall on one side");
}

#[test]
#[should_panic(expected = "held too much")]
fn a_parser_that_passes_the_cap_is_caught() {
    fuzz("greedy", 1, |_| Vec::new(), |_| std::hint::black_box(Vec::<u8>::with_capacity(MOST_BYTES + 1)).is_empty());
}
