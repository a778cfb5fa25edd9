//! Files of records as they are really saved, and what a record's fields may stand for.

use std::collections::HashMap;

use proptest::prelude::*;

use super::*;
use crate::{
    Version,
    plan::{HARNESS, ProtectedFiles, Template, Values, Writes},
    report::TestSet,
};

fn wanting(format: Format, fields: &[&str]) -> Records {
    let fields = fields.iter().map(|name| (*name).to_owned()).collect();
    Records { key: "id".into(), format, fields, files: BTreeSet::new(), whole: false }
}

/// Each key with its field `v`.
fn pairs(format: Format, file: &[u8]) -> Result<Vec<(String, String)>, String> {
    let Expansion { items, records } = read(&wanting(format, &["v"]), file, |_, _| {}).map_err(|error| error.0)?;
    Ok(items.into_iter().zip(records.iter().map(|item| item.fields["v"].text().into_owned())).collect())
}

fn utf_16(text: &str) -> Vec<u8> {
    [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

#[test]
fn files_as_spreadsheets_and_scripts_save_them_give_the_same_records() {
    use Format::*;
    let expected = [("é 1", "a, \"b\";\nc"), ("007", "3.10")].map(|(key, value)| (key.to_owned(), value.to_owned()));
    let cell = "\"a, \"\"b\"\";\nc\"";
    let [one, two] = [r#"{"id": " é 1", "v": "a, \"b\";\nc"}"#, r#"{"v": 3.10, "id": "007", "other": null}"#];
    let files = [
        (Csv, format!("id,v\né 1,{cell}\n007,3.10")),
        (Csv, format!("\u{feff}id;v\r\né 1;{cell}\r\n007;3.10\r\n")),
        (Csv, format!("v\tid\r{cell}\té 1\r3.10\t007\r")),
        (Csv, format!("sep=|\r\nid|v\r\né 1|{cell}\r\n007|3.10\r\n")),
        (Csv, format!("\n;;;\n\" id \"; v ;;\n é 1 ;{cell};;\n\n;;;\n  \n\"007\"; \"3.10\" \n;;;")),
        (Csv, format!(",id,v,note; long\n0,é 1,{cell},\n1,007,3.10,5\" disk")),
        (Jsonl, format!("\u{feff}{one}\r\n\r\n{two}")),
        (Json, format!("[\r\n{one},\r\n{two}]\r\n")),
        (Json, format!("{one}\n{two}\n")),
    ];
    for (format, file) in files {
        assert_eq!(pairs(format, file.as_bytes()).unwrap(), expected, "{file}");
        assert_eq!(pairs(format, &utf_16(&file)).unwrap(), expected, "{file}");
    }
    for (format, file) in [(Csv, "id,v\n"), (Json, "[]"), (Jsonl, "\n")] {
        assert_eq!(pairs(format, file.as_bytes()).unwrap(), []);
    }
    assert_eq!(pairs(Csv, b"id,v\na,").unwrap(), [("a".to_owned(), String::new())]);
}

#[test]
fn an_ambiguous_or_incomplete_file_is_refused_with_its_line() {
    use Format::*;
    let deep = format!(r#"{{"id": "a", "v": {}{}}}"#, "[".repeat(100), "]".repeat(100));
    let long = format!("id,v\na,{}", "x".repeat(256 << 10));
    let wide = format!("id,v\na{}", ",".repeat(20_000));
    let cases: [(_, &[u8], _); 30] = [
        (Csv, b"", "it is empty"),
        (Csv, b"My tasks\nid,v\na,1", "line 1 has no column `id`, only `My tasks`"),
        (Csv, b"\nID;v\na;1", "line 2 has no column `id`, only `ID`, `v`"),
        (Csv, b"id,v;id\na,1;b", "line 1 can be split at ',' or at ';'"),
        (Csv, b"id,v, v\na,1,2", "line 1 names the column `v` twice"),
        (Csv, b"id,v\r\na,\"1\r\n2\"\r\nb,\r\n\r\nc\r\n", "line 6 has 1 cells, and line 1 names 2"),
        (Csv, b"id,v,note\na,Smith, J,\n", "line 2 has 4 cells"),
        (Csv, b"id,v,\na,1,2\n", "line 2 has 3 cells"),
        (Csv, b",,id,v\n1,2,a,b", "line 2 has values in two columns that have no name"),
        (Csv, b"id,v\na,\"1\nb,2\n", "line 2 opens a quote"),
        (Csv, b"id,v\na,\"1\nb,\"2\"\n", "line 2 opens a quote"),
        (Csv, b"id,v\na,1\nid,v\nb,2", "line 3 repeats the names of the columns"),
        (Csv, b"id,v\r\na,1\r\n\xef\xbb\xbfid,v\r\nb,2", "line 3 repeats the names of the columns"),
        (Csv, b"id,v\ra,1\r\ra ,2", "the `id` of line 4 repeats the `id` of line 2"),
        (Csv, b"id,v\n,1", "the `id` of line 2 is empty"),
        (Csv, b"id,w\na,1", "line 2 has no field `v`, only `id`, `w`"),
        (Csv, b"id,v\na,caf\xe9", "line 2 is not valid UTF-8"),
        (Csv, b"i\0d\0", "not UTF-8"),
        (Csv, long.as_bytes(), "pass 256 KiB in line 2"),
        (Csv, wide.as_bytes(), "line 2 has more than 16384 cells"),
        (Jsonl, b"\n{\"id\": \"a\", \"v\": 1, \"v\": 2}", "line 2 has the member `v` twice"),
        (Jsonl, br#"{"id": "a", "v": {"x": 1, "x": 2}}"#, "the `v` of line 1 has the member `x` twice"),
        (Jsonl, b"{\"id\": \"a\", \"v\": 1}\n{\"id\": \"b\", \"v\": null}", "the `v` of line 2 is null"),
        (Jsonl, b"{\"id\": \"a\", \"v\": 1}\n{\"id\": \"b\"", "at line 2"),
        (Jsonl, br#"{"id": ["a"], "v": 1}"#, "must be text or a number"),
        (Jsonl, br#"{"id": "a\nb", "v": 1}"#, "the `id` of line 1 is not an item"),
        (Jsonl, br#"{"id": "a", "v": "\u0000"}"#, "has a NUL character"),
        (Jsonl, deep.as_bytes(), "nested more than 32 deep"),
        (Json, b"[{\"id\": 1, \"v\": 1},\n\"b\"]", "record 2 (line 2) is not a JSON object"),
        (Json, b" ", "it is empty"),
    ];
    for (format, file, why) in cases {
        let error = pairs(format, file).unwrap_err();
        assert!(error.contains(why), "{why}: {error}");
    }
}

#[test]
fn the_number_of_records_and_their_share_of_the_log_are_bounded() {
    let file = |count, value: &str| (0..count).fold("id,v\n".to_owned(), |file, n| file + &format!("{n},{value}\n"));
    assert!(pairs(Format::Csv, file(100_001, "").as_bytes()).unwrap_err().contains("more than 100000 records"));
    let lines: String = (0..30).map(|n| format!("{{\"id\":{n},\"v\":\"{}\"}}\n", "x".repeat(300 << 10))).collect();
    let as_files = Records { files: ["v".into()].into(), ..wanting(Format::Jsonl, &[]) };
    assert!(to_json(&read(&as_files, lines.as_bytes(), |_, _| {}).unwrap().records).len() < 10_000);
    let lines: String = (0..170).map(|n| format!("{{\"id\":{n},\"v\":\"{}\"}}\n", "x".repeat(200 << 10))).collect();
    assert!(pairs(Format::Jsonl, lines.as_bytes()).unwrap_err().contains("32 MiB in all at line 164"));
    assert!(crate::items::check_size(Some(&as_files), LARGEST_FILE + 1).is_err());
}

#[test]
fn files_hold_text_exactly_and_a_record_does_not_depend_on_its_layout() {
    let files = ["patch", "list", "text"].map(String::from).into();
    let records = Records { files, whole: true, ..wanting(Format::Json, &[]) };
    let compact = r#"{"id":"é","list":["a::t",1.0],"patch":" x\r\n","text":"[\"a::t\"]","z":null}"#;
    let spread = r#"[{"z": null, "text": "[\"a::t\"]", "patch": " x\r\n", "list": [ "a::t",
        1.0 ], "id": "\u00e9"}]"#;
    let mut stored = HashMap::new();
    let [one, other] = [compact, spread]
        .map(|file| read(&records, file.as_bytes(), |blob, bytes| drop(stored.insert(blob.digest, bytes))).unwrap());
    assert_eq!(one, other);
    let item = &one.records[0];
    assert!(item.fits(&records));
    let content = |blob: Blob| str::from_utf8(&stored[&blob.digest]).unwrap();
    assert_eq!(content(item.record.unwrap()), format!("{compact}\n"));
    assert_eq!(["patch", "list"].map(|name| content(item.files[name])), [" x\r\n", r#"["a::t",1.0]"#]);
    assert!(TestSet::of_file(content(item.files["text"]).as_bytes()).unwrap().has("a::t"));
}

fn with_record<T>(work: impl FnOnce(Values<'_>) -> T) -> T {
    let record = r#"{"id": "..", "list": ["a", "b/*", "Makefile"], "cell": "[\"c\"]", "none": [], "blank": "",
        "up": ["a", "../x"], "dot": ["."], "python": "['a']", "name": "[slug].tsx"}"#;
    let names = ["list", "cell", "none", "blank", "up", "dot", "python", "name"];
    let read = read(&wanting(Format::Json, &names), record.as_bytes(), |_, _| {}).unwrap();
    let (run, params) = ("r".parse().unwrap(), BTreeMap::new());
    let (item, fields) = (Some(read.items[0].as_str()), Some(&read.records[0].fields));
    work(Values { version: Version::CURRENT, run: &run, params: &params, item, fields })
}

fn templates(entries: &[&str]) -> Vec<Template> {
    entries.iter().map(|entry| Template::from(*entry)).collect()
}

#[test]
fn a_list_in_writes_stands_for_its_literal_entries_and_an_empty_one_allows_nothing() {
    let allowed = |entries: &[&str]| {
        let writes = with_record(|values| Writes::new(&templates(entries), values)).unwrap();
        let paths = ["a/x", "b/*", "b/x", "c", "src/c", "[slug].tsx"];
        paths.into_iter().filter(|path| writes.allows(path.as_bytes())).collect::<Vec<_>>()
    };
    assert_eq!(allowed(&["{{ item.list }}"]), ["a/x", "b/*"]);
    assert_eq!(allowed(&["src/{{ item.cell }}", "{{ item.name }}"]), ["src/c", "[slug].tsx"]);
    assert_eq!(allowed(&["!{{ item.list }}"]), ["b/x", "c", "src/c", "[slug].tsx"]);
    assert_eq!(allowed(&["!{{ item.none }}"]).len(), 6);
    assert!(allowed(&["{{ item.none }}", "!docs"]).is_empty() && allowed(&["src/{{ item.none }}"]).is_empty());

    for (entry, why) in [
        ("src/{{ item.up }}", "the item `../x` does not name a path"),
        ("src/{{ item.dot }}", "the item `.` does not name a path"),
        ("src/{{ item.blank }}*", "does not name a path"),
        ("!{{ item.python }}", "`item.python` starts as a list"),
        ("{{ item.list }}/{{ item.cell }}", "two lists"),
    ] {
        let error = with_record(|values| Writes::new(&[entry.into()], values)).unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
    let harness = HARNESS.map(String::from);
    let protected = with_record(|values| ProtectedFiles::new(&harness, &templates(&["{{ item.list }}"]), values));
    assert!(protected.unwrap().has(b"Makefile"));

    let reports = with_record(|values| Writes::each_of(&"{{ item.list }}.xml".into(), values)).unwrap();
    assert_eq!(reports.iter().map(|(text, _)| text.as_str()).collect::<Vec<_>>(), ["a.xml", "b/*.xml", "Makefile.xml"]);
    assert!(reports[1].1.allows(b"b/*.xml") && !reports[1].1.allows(b"b/x.xml") && !reports[1].1.allows(b"a.xml"));
}

#[test]
fn a_list_of_tests_takes_literal_ids_and_no_empty_field_widens_it() {
    let set = |entries: &[&str]| with_record(|values| TestSet::of_patterns(&templates(entries), values));
    let listed = set(&["t::{{ item.list }}", "{{ item.cell }}"]).unwrap();
    assert_eq!(["t::a", "t::b/*", "t::b/x", "c"].map(|id| listed.has(id)), [true, true, false, true]);
    assert!(set(&["{{ item.none }}*"]).unwrap().is_empty() && !set(&["{{ item.blank }}"]).unwrap().is_empty());
    assert!(set(&["{{ item.blank }}*"]).unwrap_err().to_string().contains("would widen"));
    assert!(set(&["{{ item.python }}"]).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(16), ..Default::default() })]

    #[test]
    fn quoted_cells_come_back_exactly(values in prop::collection::vec("[é,;\t\r\n\" a]{0,600}", 1..4)) {
        let rows = values.iter().enumerate().map(|(n, value)| format!("{n};\"{}\"\r\n", value.replace('"', "\"\"")));
        let read = pairs(Format::Csv, format!("id;v\r\n{}", rows.collect::<String>()).as_bytes()).unwrap();
        prop_assert_eq!(read.into_iter().map(|(_, value)| value).collect::<Vec<_>>(), values);
    }

    #[test]
    fn no_text_makes_the_reader_panic(text in "(id,v\n|sep=.\n)?(id|v|[é\u{feff}\u{a0},;\t\r\n\" {}\\[\\]:1]){0,30}") {
        for format in [Format::Csv, Format::Json] {
            if let Ok(Expansion { items, records }) = read(&wanting(format, &[]), text.as_bytes(), |_, _| {}) {
                prop_assert_eq!(items.len(), records.len());
            }
        }
    }
}
