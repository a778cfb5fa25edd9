//! Reads JUnit XML. The format has no standard, so this takes only what all runners agree on: a `testcase` at any
//! depth, and the elements directly in it.

use quick_xml::{
    Reader, XmlVersion,
    events::{BytesStart, Event},
};

use super::{
    Test, TestResults,
    runners::{self, Repeater},
};
use crate::text;

/// For all reports of one check together.
pub const MOST_REPORT_BYTES: u64 = 64 << 20;
pub const MOST_REPORTS: usize = 10_000;
const MOST_TESTS: usize = 500_000;
const LONGEST_MESSAGE: usize = 300;

#[derive(Debug, thiserror::Error)]
pub enum BadReport {
    #[error(transparent)]
    NotText(#[from] text::NotText),
    #[error("it is not XML: {0}")]
    NotXml(#[from] quick_xml::Error),
    #[error("it is not a JUnit report, which is one `testsuites` or `testsuite` element")]
    NotJunit,
    #[error("it is empty or cut short")]
    CutShort,
    #[error("a `testcase` has no name, or lies inside another")]
    BadCase,
    #[error("the reports hold more than {MOST_TESTS} tests")]
    TooManyTests,
}

/// Gathers the tests of one or more reports.
#[derive(Debug, Default)]
pub struct ReportReader {
    entries: Vec<Test>,
}

/// A `testcase` whose end has not come yet.
struct OpenCase {
    test: Test,
    depth: usize,
    /// Node's runner gives a `todo` test that fails both elements, and does not count the failure.
    is_todo: bool,
}

impl ReportReader {
    pub fn read(&mut self, report: &[u8]) -> Result<(), BadReport> {
        let report = text::decode(report)?;
        let mut reader = Reader::from_str(&report);
        reader.config_mut().expand_empty_elements = true;
        let mut depth = 0usize;
        let mut has_root = false;
        let mut case: Option<OpenCase> = None;
        let mut entries = Vec::new();
        let mut repeater = None;
        loop {
            match reader.read_event()? {
                Event::Start(element) => {
                    depth += 1;
                    if repeater.is_none() && case.is_none() && entries.is_empty() {
                        let name = attribute(&element, "name")?.unwrap_or_default();
                        repeater = Repeater::of(element.local_name().as_ref(), &name);
                    }
                    match (element.local_name().as_ref(), &mut case) {
                        ("testsuites" | "testsuite", None) if depth == 1 => has_root = true,
                        _ if depth == 1 => return Err(BadReport::NotJunit),
                        ("testcase", None) => case = Some(OpenCase::new(&element, depth)?),
                        ("testcase", Some(_)) => return Err(BadReport::BadCase),
                        (_, Some(case)) if depth == case.depth + 1 => case.on_child(&element),
                        _ => {}
                    }
                }
                Event::End(_) => {
                    entries.extend(case.take_if(|case| case.depth == depth).map(OpenCase::close));
                    if self.entries.len() + entries.len() > MOST_TESTS {
                        return Err(BadReport::TooManyTests);
                    }
                    depth = depth.saturating_sub(1);
                }
                Event::Eof if has_root && depth == 0 => break,
                Event::Eof => return Err(BadReport::CutShort),
                _ => {}
            }
        }
        if let Some(repeater) = repeater {
            repeater.keep_worst(&mut entries);
        }
        self.entries.append(&mut entries);
        Ok(())
    }

    pub fn finish(self) -> TestResults {
        TestResults::of(self.entries)
    }
}

fn attribute(element: &BytesStart<'_>, name: &str) -> Result<Option<String>, quick_xml::Error> {
    let Some(attribute) = element.try_get_attribute(name)? else { return Ok(None) };
    Ok(Some(attribute.normalized_value(XmlVersion::Implicit1_0)?.into_owned()))
}

impl OpenCase {
    fn new(element: &BytesStart<'_>, depth: usize) -> Result<Self, BadReport> {
        let class = attribute(element, "classname")?.unwrap_or_default();
        let name = attribute(element, "name")?.ok_or(BadReport::BadCase)?;
        Ok(Self { test: Test { id: runners::id(&class, &name), ..Test::default() }, depth, is_todo: false })
    }

    fn on_child(&mut self, element: &BytesStart<'_>) {
        match element.local_name().as_ref() {
            "failure" => self.test.failed = 1,
            "error" => self.test.errors = 1,
            "skipped" => {
                self.test.skipped = 1;
                self.is_todo = attribute(element, "type").is_ok_and(|kind| kind.as_deref() == Some("todo"));
            }
            "flakyFailure" | "flakyError" => return self.test.flaky = true,
            _ => return,
        }
        // A message decides nothing, so one that cannot be read does not spoil the report.
        if let (None, Ok(Some(mut message))) = (&self.test.message, attribute(element, "message")) {
            if message.len() > LONGEST_MESSAGE {
                message = format!("{}…", &message[..message.floor_char_boundary(LONGEST_MESSAGE)]);
            }
            self.test.message = Some(message).filter(|message| !message.is_empty());
        }
    }

    /// The entry counts in one way only.
    fn close(self) -> Test {
        let Test { id, flaky, message, failed, errors, skipped, .. } = self.test;
        let test = Test { id, message, ..Test::default() };
        match (failed, errors, skipped) {
            _ if self.is_todo => Test { skipped: 1, ..test },
            (1, _, _) if runners::failed_to_load(&test) => Test { errors: 1, ..test },
            (1, _, _) => Test { failed, ..test },
            (_, 1, _) => Test { errors, ..test },
            (_, _, 1) => Test { skipped, ..test },
            _ => Test { passed: 1, flaky, ..test },
        }
    }
}
