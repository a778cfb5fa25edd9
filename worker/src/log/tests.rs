use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn text_of(log: &AttemptLog) -> String {
    String::from_utf8(log.contents().0).unwrap()
}

#[test]
fn a_log_at_its_limit_is_whole_and_one_byte_more_is_cut() {
    let log = AttemptLog::keeping(4);
    log.stream().write(b"abcdefgh");
    assert_eq!(log.contents(), (b"abcdefgh".to_vec(), None));
    log.stream().write(b"i");
    assert_eq!(text_of(&log), "abcd\n[baton] the log is too long: 1 bytes are cut here\nfghi");
    assert_eq!(log.contents().1, Some(Cut { head: 4, dropped: 1, tail: 4 }));
}

#[test]
fn a_read_skips_what_was_cut_and_is_bounded() {
    let log = AttemptLog::keeping(4);
    log.stream().write(b"abcdefghijklmnop");
    assert_eq!(log.read(1), (1, b"bcd".to_vec()));
    assert_eq!(log.read(4), (12, b"mnop".to_vec()));
    assert_eq!(log.read(14), (14, b"op".to_vec()));
    assert_eq!(log.read(u64::MAX), (u64::MAX, Vec::new()));

    let log = AttemptLog::new();
    log.stream().write(&vec![b'x'; 3 * KEPT]);
    assert_eq!([log.read(0).1.len(), log.read(KEPT as u64).1.len()], [LARGEST_READ; 2]);
}

#[test]
fn a_note_is_one_masked_line_of_its_own() {
    let log = AttemptLog::new();
    log.hide(["hunter2\n"]).unwrap();
    log.stream().write(b"no line break");
    log.note("a\nb hunter2");
    assert_eq!(text_of(&log), "no line break\n[baton] a\\nb ***\n");
}

#[test]
fn only_the_possible_start_of_a_secret_is_held_back() {
    let log = AttemptLog::new();
    log.hide(["hunter2"]).unwrap();
    let mut out = log.stream();
    let mut err = log.stream();
    out.write(b"key: hun");
    assert_eq!(text_of(&log), "key: ");
    err.write(b"!");
    out.write(b"ter2, hunt");
    drop(out);
    assert_eq!(text_of(&log), "key: !***, hunt");
}

#[test]
fn secrets_that_overlap_are_masked_whole() {
    let log = AttemptLog::new();
    log.hide(["abcd", "cdef", "bc"]).unwrap();
    assert_eq!(log.mask("-abcdef-abcdabcd-bc"), "-***-******-***");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_way_of_splitting_the_writes_shows_a_secret(
        secrets in prop::collection::vec("[ab]{2,6}", 1..4),
        writes in prop::collection::vec("[abc]{0,5}", 0..30),
    ) {
        let log = AttemptLog::new();
        log.hide(secrets.iter().map(String::as_str)).unwrap();
        let mut stream = log.stream();
        writes.iter().for_each(|write| stream.write(write.as_bytes()));
        drop(stream);

        let whole = writes.concat();
        let hidden = |at: usize| {
            secrets.iter().any(|secret| (0..=at).any(|from| whole[from..].starts_with(secret) && at < from + secret.len()))
        };
        let shown: String = whole.char_indices().filter(|(at, _)| !hidden(*at)).map(|(_, c)| c).collect();
        prop_assert_eq!(text_of(&log).replace('*', ""), shown);
        prop_assert_eq!(text_of(&log), log.mask(&whole));
    }
}

#[test]
fn a_failure_of_several_lines_is_logged_as_several_masked_lines() {
    let log = AttemptLog::new();
    log.hide(["two\nlines"]).unwrap();
    log.note_failure(&Failure::new(Code::Conflict, "b does not fit\ngate: closed\ntwo\nlines\u{1b}"));
    assert_eq!(text_of(&log), "[baton] conflict: b does not fit\n[baton]   gate: closed\n[baton]   ***\\u{1b}\n");
}
