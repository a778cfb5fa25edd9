//! Reports that are saved in other ways, damaged or too large.

use super::*;

/// The text as it is, with CRLF, with a byte order mark, and in both kinds of UTF-16.
pub fn saved(text: &str) -> [Vec<u8>; 5] {
    let marked = format!("\u{feff}{text}");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
    let crlf = text.replace('\n', "\r\n");
    [text.into(), crlf.into(), marked.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
}

#[track_caller]
fn refusal(report: impl AsRef<[u8]>) -> String {
    ReportReader::default().read(report.as_ref()).unwrap_err().to_string()
}

#[test]
fn a_report_gives_the_same_tests_however_it_was_saved() {
    for folder in ["pytest", "node24", "nextest", "gotestsum"] {
        for bytes in saved(&recorded_files(folder)[0]) {
            assert_eq!(read(&[bytes]), recorded(folder), "{folder}");
        }
    }
}

#[test]
fn a_report_that_is_cut_short_anywhere_is_refused() {
    let report = recorded_files("pytest-broken").remove(0);
    let report = report.trim_end().as_bytes();
    for end in 0..report.len() {
        assert!(ReportReader::default().read(&report[..end]).is_err(), "after {end} bytes");
    }
}

#[test]
fn what_is_no_report_is_refused_with_the_cause() {
    for (report, cause) in [
        ("", "empty or cut short"),
        ("<?xml version='1.0'?>\n", "empty or cut short"),
        ("<testsuite><testcase name='a'/>", "empty or cut short"),
        ("<coverage><testcase name='a'/></coverage>", "not a JUnit report"),
        ("<testcase name='a'/>", "not a JUnit report"),
        ("<testsuite/><html/>", "not a JUnit report"),
        ("<testsuite><testcase name='a'></testsuite>", "not XML"),
        ("<testsuite><testcase name=a/></testsuite>", "not XML"),
        ("<testsuite><testcase classname='a'/></testsuite>", "has no name"),
        ("<testsuite><testcase name='a'><testcase name='b'/></testcase></testsuite>", "inside another"),
    ] {
        assert!(refusal(report).contains(cause), "{report}: {}", refusal(report));
    }
    assert!(refusal(b"<testsuite>\n<testcase name='caf\xe9'/></testsuite>").contains("line 2 is not valid UTF-8"));
}

#[test]
fn only_the_entities_of_xml_itself_are_expanded() {
    let declared = r#"<!DOCTYPE testsuite [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;"><!ENTITY c SYSTEM "other.xml">]>"#;
    let report = |name: &str, inside: &str| {
        format!("{declared}<testsuite><testcase classname='c' name='{name}'>{inside}</testcase></testsuite>")
    };
    assert_eq!(read(&[report("&lt;&amp;&#233;&#x65e5;", "")]).tests()[0].id, "c::<&é日");
    for name in ["&b;", "&c;"] {
        assert!(refusal(report(name, "")).contains("not XML"), "{name}");
    }
    assert_eq!(read(&[report("a", "<failure message='&b;'>&b;&c;</failure>")]), results("!a"));
}

#[test]
fn what_a_test_printed_decides_nothing() {
    let printed = "<system-out><![CDATA[<failure/><testcase name='b'/>]]><skipped/></system-out><!-- <error/> -->";
    let report = format!("<testsuite failures='9'><testcase classname='c' name='a'>{printed}</testcase></testsuite>");
    assert_eq!(read(&[report]), results("a"));
}

#[test]
fn a_long_message_is_cut_visibly() {
    let message = format!("a{}", "é".repeat(999));
    let read = read(&[format!("<testsuite><testcase name='a'><error message='{message}'/></testcase></testsuite>")]);
    assert_eq!(read.tests()[0].message, Some(format!("a{}…", "é".repeat(149))));
}

#[test]
fn the_limit_on_tests_counts_all_reports_together() {
    let report = |count| format!("<testsuite>{}</testsuite>", "<testcase name=''/>".repeat(count));
    let mut reader = ReportReader::default();
    reader.read(report(500_000).as_bytes()).unwrap();
    assert_eq!(reader.read(report(1).as_bytes()).unwrap_err().to_string(), "the reports hold more than 500000 tests");
}
