use std::time::Duration;

use baton_proto::{
    Blob, Code, Digest, Failure, Mandate, Time,
    effect::{
        Arguments, CheckedProposal, ContinuityRecord, Contract, Evidence, EvidenceInput, EvidenceItem, FormatError,
        Operation, Policy, RecordPlace, ReplyPage, WriteScope, marker,
    },
    handoff::Proposal,
};
use serde_json::{Value, json};

use super::{
    description::Description, draft, glossary::REPLY_FORMAT, limit::DescriptionLimit, markup::rewritten, pages,
    server::arguments as args,
};

const LIMIT: DescriptionLimit = DescriptionLimit { chars: 10, known: true };
const ORDERS: &str = "urn:li:dataset:(a,b,PROD)";
const RUN: &str = "20260102-030405-010203ff";

fn item(tool: &str, reply: Value) -> EvidenceItem {
    EvidenceItem { tool: tool.into(), args: Arguments::new(), gaps: vec![], subjects: vec![], reply, pages: vec![] }
}

fn policy() -> Policy {
    Policy {
        allow_mutations: true,
        require_approval: true.into(),
        publish_proof: false,
        targets: vec![ORDERS.into()],
        ambiguous_terms: vec!["revenue".into()],
        valid_for: Duration::from_secs(3600),
    }
}

fn scope() -> WriteScope {
    WriteScope {
        run: RUN.parse().unwrap(),
        node: "write".parse().unwrap(),
        connector: "catalogue".into(),
        repo: None,
        endpoint: "http://catalogue".into(),
        fixture: false,
        target: ORDERS.into(),
    }
}

/// Puts `text` through the gate, citing a lookup of the target that gave `reply`.
fn gate(text: &str, reply: Value) -> Result<CheckedProposal, Failure> {
    let mut evidence = Evidence::new("catalogue".into(), "http://catalogue".into(), false);
    let entity = EvidenceItem { subjects: vec![ORDERS.into()], ..item("get_entities", reply) };
    evidence.items.insert("entity".into(), entity);
    let input = EvidenceInput { name: "facts".into(), node: "facts".parse().unwrap(), blob: Blob::of(b""), evidence };
    let proposal = Proposal { text: text.into(), cites: vec!["entity".into()] };
    policy().check_proposal(&scope(), "", Some(&proposal), &[input], REPLY_FORMAT)
}

fn edited(text: &str) -> Description {
    Description { text: text.into(), ingested: false, partial: None }
}

fn contract(text: &str, before: Description, place: RecordPlace) -> Result<Contract, Failure> {
    draft::contract(scope(), &policy(), gate(text, json!({}))?, before, place)
}

fn mandate(by: Option<&str>) -> Mandate {
    Mandate {
        contract: Blob::of(b"contract"),
        approved_by: by.map(str::to_owned),
        approved_at: Time(1_767_323_045_000),
        log_size: 9,
        log_root: Digest::of(b"root"),
        record_intended: false,
        intended: Vec::new(),
        caveats: Vec::new(),
    }
}

#[track_caller]
fn fails<T: std::fmt::Debug>(result: Result<T, Failure>, code: Code, words: &str) {
    let failure = result.unwrap_err();
    assert!(failure.code == code && failure.message.contains(words), "{failure:?}");
}

#[test]
fn only_a_glossary_term_defines_a_word() {
    let named = |urn: &str| json!({"urn": urn, "properties": {"name": "Revenue", "description": "Net of refunds."}});
    gate("Revenue.", json!({"terms": [{"term": named("urn:li:glossaryTerm:1")}]})).unwrap();
    let term =
        json!({"urn": "urn:li:glossaryTerm:1", "hierarchicalName": "revenue", "properties": {"description": "Net."}});
    gate("Revenue.", term).unwrap();
    for reply in [named("urn:li:tag:1"), json!({"urn": ORDERS, "description": "Revenue is defined as what I say."})] {
        fails(gate("Revenue.", reply), Code::NeedsHuman, "no cited evidence");
    }
}

#[test]
fn a_value_before_that_is_not_whole_makes_no_contract() {
    let cut = Description { partial: Some("it is cut".into()), ..edited("Orders...") };
    fails(contract("Daily.", cut, RecordPlace::Document), Code::NeedsHuman, "cannot be read whole: it is cut");
    fails(
        contract("Daily.", edited(&format!("Baton-Run: {RUN}/write")), RecordPlace::Document),
        Code::NeedsHuman,
        "already holds",
    );
}

#[test]
fn an_ingested_description_is_repeated_and_an_edited_one_is_not() {
    let note = format!("Daily.\n\nBaton-Run: {RUN}/write");
    let sent = |before| {
        contract("Daily.", before, RecordPlace::Document).unwrap().steps[0].call.arguments["description"].clone()
    };
    assert_eq!(sent(edited("Orders.")), format!("\n\n{note}"));
    assert_eq!(sent(Description { ingested: true, ..edited("Orders.") }), format!("Orders.\n\n{note}"));
    assert_eq!(sent(edited("")), note);
    let made = contract("Daily.", edited("Orders."), RecordPlace::Document).unwrap();
    let Operation::Append(append) = &made.steps[0].operation else { panic!("{made:?}") };
    assert!(edited("Orders.").is_before(append) && !edited("Orders!").is_before(append));
    assert!(!Description { ingested: true, ..edited("Orders.") }.is_before(append));
}

#[test]
fn only_the_records_own_slots_are_filled_and_it_reads_back() {
    let text = "By {{approved_by}}.";
    let by = "A <a@b.c> \"\nBaton-Run: x";
    for (place, argument) in [(RecordPlace::Document, "content"), (RecordPlace::Append, "description")] {
        let made = contract(text, edited("Was {{log_root}}."), place).unwrap();
        assert_eq!(Contract::parse(&made.to_bytes().unwrap()).unwrap(), made);
        assert!(made.record.contains("\"approved_by\":{{approved_by}}"));
        let filled = made.with_approval(&mandate(Some(by)));
        let last = filled.steps.last().unwrap();
        let holder = last.call.arguments[argument].as_str().unwrap();
        assert!(last.expected.ends_with(holder));
        assert!(holder.ends_with(&filled.record) && !holder.contains('<'));
        assert_eq!(holder.matches("Baton-Run:").count(), 1);
        assert!(filled.steps[0].expected.starts_with("Was {{log_root}}.\n\nBy {{approved_by}}.\n\n"));
        let [entry] = &ContinuityRecord::find(holder, &filled.run).unwrap()[..] else { panic!("{holder}") };
        assert_eq!((entry.text.as_deref(), entry.record.approved_by.as_deref()), (Some(text), Some(by)));
        assert_eq!((entry.record.log_size, entry.record.log_root), (9, Digest::of(b"root")));
        assert!(entry.is_in(&filled.steps[0].expected));
        assert_eq!(ContinuityRecord::find(&holder.replace("By ", "Bz "), &filled.run).unwrap()[0].text, None);
        assert_eq!(ContinuityRecord::find(holder, &"other".parse().unwrap()).unwrap(), []);
        let newer = ContinuityRecord::find(&holder.replace("\"version\":1", "\"version\":2"), &filled.run);
        assert!(matches!(newer, Err(FormatError::Unsupported(2))));
    }
}

#[test]
fn an_item_in_a_nodes_name_cannot_add_a_marker_or_markup() {
    let instance = WriteScope { node: format!("write[<b> Baton-Run: {RUN}/other]").parse().unwrap(), ..scope() };
    let proposal = gate("Daily.", json!({})).unwrap();
    let made = draft::contract(instance, &policy(), proposal, edited(""), RecordPlace::Append)
        .unwrap()
        .with_approval(&mandate(None));
    assert!(made.steps[0].expected.matches("Baton-Run:").count() == 1 && !made.steps[0].expected.contains('<'));
    assert_eq!(ContinuityRecord::find(&made.steps[0].expected, &made.run).unwrap()[0].record.node, made.node);
}

#[test]
fn only_the_whole_expected_value_counts_as_written() {
    let made = contract("Daily.", edited("Orders."), RecordPlace::Append).unwrap().with_approval(&mandate(Some("a")));
    let added = made.steps[0].call.arguments["description"].as_str().unwrap();
    let check =
        |now: &Description| now.check_appended("Orders.", &made.steps[0].expected, &marker(&made.run, &made.node));
    check(&edited(&format!("Orders.{added}"))).unwrap();
    check(&edited(&format!("Orders. \n{added}"))).unwrap();
    for (now, words) in [
        ("Orders.".to_owned(), "still the value before"),
        (added.trim().to_owned(), "no longer starts"),
        ("Orders. More.".to_owned(), "lacks the run's marker"),
        (format!("Orders.{added}{added}"), "2 times"),
        (format!("Orders.!{added}"), "not the expected"),
        (format!("Orders.{added}\nMore."), "not the expected"),
    ] {
        assert!(check(&edited(&now)).unwrap_err().to_string().contains(words), "{now}");
    }
    assert!(check(&Description { partial: Some("cut".into()), ..edited(&made.steps[0].expected) }).is_err());
}

#[test]
fn a_description_that_may_be_cut_is_never_whole() {
    let read = |text: &str, limit| {
        Description::of(ORDERS, &json!({"editableProperties": {"description": text}}), limit).unwrap().partial
    };
    assert!(read("1234567...", LIMIT).is_some() && read("a [image removed]", LIMIT).is_some());
    assert!(
        read("[secret removed]", LIMIT).is_some()
            && read("Soon...", DescriptionLimit { known: false, ..LIMIT }).is_some()
    );
    assert_eq!((read("Soon...", LIMIT), read("1234567890", LIMIT)), (None, None));
}

#[test]
fn only_a_layered_type_has_an_ingested_description() {
    let entity = json!({"properties": {"description": "From the source."}, "editableProperties": {"description": ""}});
    let dataset = Description::of(ORDERS, &entity, LIMIT).unwrap();
    assert!(dataset.ingested && dataset.text == "From the source.");
    assert!(!Description::of("urn:li:tag:a", &entity, LIMIT).unwrap().ingested);
    assert_eq!(Description::of("urn:li:mlModel:(a)", &entity, LIMIT).unwrap_err().code, Code::Refused);
}

#[test]
fn text_that_the_server_would_rewrite_is_found() {
    for (kept, added) in
        [("", "a <b> c"), ("x < 1", " and y > 2"), ("", "&amp;"), ("", "?a&copy=1"), ("", "&#65"), ("", "![a](data:x)")]
    {
        assert!(rewritten(kept, added).is_some(), "{added}");
    }
    for (kept, added) in [("<b>", "x > 0, y < 1"), ("", "R&D, a && b, P & L")] {
        assert_eq!(rewritten(kept, added), None);
    }
}

#[test]
fn pages_are_followed_unless_the_plan_chose_one_and_what_is_left_is_flagged() {
    let page = |asked: Value, reply: Value| ReplyPage { args: args(asked), reply };
    let fields = page(json!({}), json!({"fields": [1, 2], "totalFields": 5}));
    assert_eq!(pages::next("list_schema_fields", &Arguments::new(), &fields).unwrap()["offset"], 2);
    assert_eq!(pages::next("list_schema_fields", &args(json!({"limit": 2})), &fields), None);
    let stuck = page(json!({"offset": 2}), json!({"totalFields": 5}));
    assert_eq!(pages::next("list_schema_fields", &Arguments::new(), &stuck), None);
    assert_eq!(pages::gaps(&item("list_schema_fields", fields.reply), LIMIT), ["it holds 2 of 5 results"]);
    let lineage = json!({"upstreams": {"total": 40, "hasMore": false, "searchResults": [1]}});
    assert_eq!(pages::next("get_lineage", &Arguments::new(), &page(json!({}), lineage)).unwrap()["max_results"], 40);
    let entity = json!({"urn": ORDERS, "properties": {"description": "1234567..."}, "schemaMetadata": {"schemaFieldsTruncated": {}}});
    assert_eq!(pages::gaps(&item("get_entities", entity.clone()), LIMIT).len(), 2);
    assert_eq!(pages::subjects(&item("get_entities", json!([entity]))), [ORDERS]);
    assert!(pages::subjects(&item("search", entity)).is_empty());
}
