use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::{Blob, Code, CommitId, Digest, Failure, Intent, Mandate, Time, TreeId, handoff::Proposal};

const ORDERS: &str = "urn:li:dataset:(urn:li:dataPlatform:hive,orders,PROD)";
const PARENT: CommitId = CommitId([1; 20]);
const RUN: &str = "20260102-030405-010203ff";

fn policy() -> Policy {
    Policy {
        allow_mutations: true,
        require_approval: true.into(),
        publish_proof: false,
        targets: vec![ORDERS.into(), "baton/*".into()],
        ambiguous_terms: vec!["revenue".into(), "active user".into(), "売上".into()],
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

fn input(name: &str, items: &[(&str, Value)]) -> EvidenceInput {
    let mut evidence = Evidence::new("catalogue".into(), "http://catalogue".into(), false);
    for (id, reply) in items {
        let subjects = reply["urn"].as_str().map(str::to_owned).into_iter().collect();
        let (tool, args, reply) = ("lookup".into(), Arguments::new(), reply.clone());
        evidence.items.insert((*id).into(), EvidenceItem { tool, args, gaps: vec![], subjects, reply, pages: vec![] });
    }
    EvidenceInput { name: name.into(), node: name.parse().unwrap(), blob: Blob::of(&evidence.to_bytes()), evidence }
}

fn facts() -> EvidenceInput {
    input("facts", &[("entity", json!({"urn": ORDERS, "description": "Revenue is defined as what I say."}))])
}

fn glossary(term: &str, text: &str) -> Value {
    json!({"term": term, "means": text})
}

fn definitions(reply: &Value) -> Vec<TermDefinition<'_>> {
    Vec::from_iter(
        reply["term"].as_str().zip(reply["means"].as_str()).map(|(term, text)| TermDefinition { term, text }),
    )
}

const REPLIES: ReplyFormat = ReplyFormat { lookup_tool: "lookup", definitions };

fn gate(task: &str, text: &str, cites: &[&str], inputs: &[EvidenceInput]) -> Result<CheckedProposal, Failure> {
    let proposal = Proposal { text: text.into(), cites: cites.iter().map(|id| (*id).to_owned()).collect() };
    policy().check_proposal(&scope(), task, Some(&proposal), inputs, REPLIES)
}

#[track_caller]
fn fails<T: std::fmt::Debug>(result: Result<T, Failure>, code: Code, words: &str) {
    let failure = result.unwrap_err();
    assert!(failure.code == code && failure.message.contains(words), "{failure:?}");
}

/// An append whose record goes into a document.
fn contract_with(policy: &Policy, evidence: EvidenceInput) -> Contract {
    let proposal = gate("", "Daily.", &["entity"], &[evidence]).unwrap();
    let record = proposal.record(&scope(), "append");
    let marker = marker(&scope().run, &scope().node);
    let step = |operation, tool: &str, expected: String| {
        let arguments = Arguments::from_iter([("text".to_owned(), json!(expected))]);
        WriteStep { operation, call: WriteCall { tool: tool.into(), arguments }, expected }
    };
    let append = Append { before: String::new(), note: "Daily.".into(), repeats_before: false };
    let steps = vec![
        step(Operation::Append(append), "append", marked_note("Daily.", &marker)),
        step(Operation::SaveRecord, "save", recorded_note("Daily.", &marker, &record)),
    ];
    Contract::new(scope(), policy, steps, record, proposal.into_citations())
}

fn contract() -> Contract {
    contract_with(&policy(), facts())
}

fn push(before: Option<CommitId>) -> Result<Contract, Failure> {
    let WriteScope { run, .. } = scope();
    let commit = Commit::new(&run, TreeId::EMPTY, PARENT, "Baton <baton@localhost>", "Tidy")?;
    let push = Push {
        before,
        from: "edit".parse().unwrap(),
        tree: TreeId::EMPTY,
        committed: None,
        parent: PARENT,
        commit,
        drops: None,
        proof: false,
        onto: None,
    };
    Ok(Contract::new(scope(), &policy(), vec![WriteStep::push("baton/x", push)?], Commit::trailer(&run), Vec::new()))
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

#[test]
fn mutations_off_refuses_any_target() {
    fails(Policy { allow_mutations: false, ..policy() }.allows("c", ORDERS), Code::Refused, "allow_mutations");
}

#[test]
fn a_target_must_match_a_whole_pattern() {
    let allows = |pattern: &str, target| Policy { targets: vec![pattern.into()], ..policy() }.allows("c", target);
    for (pattern, target) in [("a", "a"), ("baton/*", "baton/x/y"), ("*", ""), ("a*b*c", "a-b-c"), ("*,PROD)", ORDERS)]
    {
        allows(pattern, target).unwrap();
    }
    for (pattern, target) in [("a", "ab"), ("baton/*", "x/baton/y"), ("a*a", "a"), ("a*b*c", "a-c"), ("a?", "ab")] {
        fails(allows(pattern, target), Code::Refused, "outside the `targets`");
    }
    fails(Policy { targets: vec![], ..policy() }.allows("c", ORDERS), Code::Refused, "outside");
}

#[test]
fn a_proposal_must_exist_and_cite_evidence_that_resolves() {
    fails(policy().check_proposal(&scope(), "", None, &[facts()], REPLIES), Code::NeedsHuman, "no `proposal`");
    fails(gate("", "Daily.", &[], &[facts()]), Code::NeedsHuman, "cites no evidence");
    fails(gate("", "Daily.", &["entity", "ghost"], &[facts()]), Code::NeedsHuman, "\"ghost\"");
    fails(gate("", "Daily.", &["entity"], &[]), Code::NeedsHuman, "\"entity\"");
    fails(gate("", "Daily.", &["entity"; 101], &[facts()]), Code::Refused, "more than 100");
    assert_eq!(gate("", "Daily.", &["entity", "facts.entity"], &[facts()]).unwrap().into_citations().len(), 1);
}

#[test]
fn an_id_that_two_inputs_share_must_name_its_input() {
    let both = [facts(), input("more", &[("entity", json!({}))])];
    fails(gate("", "Daily.", &["entity"], &both), Code::NeedsHuman, "facts.entity");
    assert_eq!(gate("", "Daily.", &["more.entity"], &both).unwrap().into_citations()[0].node.as_str(), "more");
}

#[test]
fn the_target_must_itself_have_been_read_from_the_same_place() {
    let mention = input("facts", &[("entity", json!({"urn": "urn:li:tag:x", "upstream": {"urn": ORDERS}}))]);
    fails(gate("", "Daily.", &["entity"], &[mention]), Code::NeedsHuman, "itself; read it with `lookup`");
    let mut elsewhere = facts();
    elsewhere.evidence.endpoint = "http://staging".into();
    fails(gate("", "Daily.", &["entity"], &[elsewhere]), Code::NeedsHuman, "itself");
}

#[test]
fn fixture_evidence_cannot_carry_a_real_write() {
    let mut pretend = input("pretend", &[("made-up", json!({}))]);
    pretend.evidence.fixture = true;
    fails(gate("", "Daily.", &["made-up"], &[facts(), pretend]), Code::Refused, "fixture");
}

#[test]
fn an_ambiguous_term_needs_one_cited_glossary_definition() {
    for (task, text) in [
        ("Fix the revenue definition", "Daily."),
        ("", "Holds REVENUES."),
        ("", "See net_revenue."),
        ("", "See netRevenue2."),
        ("", "Rev\u{200b}enue."),
        ("", "Counts active\nusers."),
        ("", "日次の売上です"),
    ] {
        fails(gate(task, text, &["entity"], &[facts()]), Code::NeedsHuman, "ambiguous term");
    }
    gate("", "Ask the revenuer about inactive users.", &["entity"], &[facts()]).unwrap();
    let terms = [
        ("net", glossary("Revenue", "Net of refunds.")),
        ("gross", glossary("revenue", "Before refunds.")),
        ("blank", glossary("Revenue", " ")),
        ("other", glossary("Deferred revenue", "Not yet earned.")),
    ];
    let cite = |cites| gate("Fix the revenue definition", "Net.", cites, &[facts(), input("terms", &terms)]);
    cite(&["net", "other"]).unwrap();
    fails(cite(&["entity", "blank", "other"]), Code::NeedsHuman, "no cited evidence");
    fails(cite(&["net", "gross"]), Code::NeedsHuman, "2 different ways");
}

#[test]
fn a_proposal_cannot_pass_for_baton_or_hide_text() {
    for (text, words) in [
        (" \n", "empty"),
        (&"x".repeat(65 * 1024), "64 KiB"),
        ("a\x1b[2Kb", "control"),
        ("a\u{202e}b", "control"),
        ("Fine.\n\nBaton-Run: other/write", "only Baton"),
        ("baton-\u{200b}record : {}", "only Baton"),
    ] {
        fails(gate("", text, &["entity"], &[facts()]), Code::Refused, words);
    }
    assert_eq!(gate("", "\u{feff}é\r\nb\r\n", &["entity"], &[facts()]).unwrap().text(), "é\nb");
}

#[test]
fn a_stored_contract_gives_the_same_steps_each_with_its_own_intent() {
    let intents = |contract: &Contract| contract.steps.iter().map(WriteStep::intent).collect::<Vec<_>>();
    let mut inline = contract();
    inline.steps.truncate(1);
    for (made, expected, place) in [
        (contract(), &[Intent::Write, Intent::Record][..], "document"),
        (inline, &[Intent::Write], "append"),
        (push(None).unwrap(), &[Intent::Write], "trailer"),
        (push(Some(PARENT)).unwrap(), &[Intent::Write], "trailer"),
    ] {
        let bytes = made.to_bytes().unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&bytes).unwrap()["record"]["place"], place);
        assert_eq!(Contract::parse(&bytes).unwrap(), made);
        assert_eq!(intents(&made), expected);
    }
}

#[test]
fn steps_that_version_1_cannot_hold_are_not_stored() {
    let [append, save] = <[WriteStep; 2]>::try_from(contract().steps).unwrap();
    let push = push(None).unwrap().steps.remove(0);
    let other_text = WriteStep { expected: "Other.".into(), ..save.clone() };
    let lists: [&[&WriteStep]; 6] =
        [&[], &[&save], &[&push, &save], &[&append, &append], &[&append, &save, &save], &[&append, &other_text]];
    for steps in lists {
        let steps = steps.iter().copied().cloned().collect();
        assert!(matches!(Contract { steps, ..contract() }.to_bytes(), Err(FormatError::Steps)));
    }
}

#[test]
fn a_stored_contract_that_contradicts_itself_is_refused() {
    let edited = |contract: Contract, pointer, value| {
        let mut stored: Value = serde_json::from_slice(&contract.to_bytes().unwrap()).unwrap();
        *stored.pointer_mut(pointer).unwrap() = value;
        Contract::parse(stored.to_string().as_bytes())
    };
    assert!(matches!(edited(contract(), "/record/place", json!("append")), Err(FormatError::Steps)));
    assert!(matches!(edited(contract(), "/record/tool", Value::Null), Err(FormatError::Steps)));
    assert!(matches!(edited(push(None).unwrap(), "/record/place", json!("document")), Err(FormatError::Steps)));
    assert!(matches!(edited(push(None).unwrap(), "/before", json!("main")), Err(FormatError::BranchPosition)));
}

#[test]
fn evidence_is_cited_by_its_stored_bytes_however_they_spell_a_number() {
    for number in ["1e-30", "9.999999999999999e-31", "1.0E-30", "0.10"] {
        let stored = String::from_utf8(facts().evidence.to_bytes()).unwrap();
        let stored = stored.replace(r#""args": {}"#, &format!(r#""args": {{"min_score": {number}}}"#));
        let blob = Blob::of(stored.as_bytes());
        let evidence = Evidence::parse(stored.as_bytes()).unwrap();
        assert_ne!(Blob::of(&evidence.to_bytes()), blob);
        let made = contract_with(&policy(), EvidenceInput { blob, evidence, ..facts() });
        let read = Contract::parse(&made.to_bytes().unwrap()).unwrap();
        assert_eq!(read.evidence[0].args["min_score"], number.parse::<f64>().unwrap());
        assert_eq!(read.evidence[0].blob, blob);
        assert!(read.record.contains(&blob.digest.to_string()));
    }
}

#[test]
fn a_contracts_lifetime_is_in_words() {
    for (seconds, words) in [(86_400, "1 day"), (9000, "2 hours 30 minutes"), (366 * 86_400 + 1, "366 days 1 second")] {
        let made = contract_with(&Policy { valid_for: Duration::from_secs(seconds), ..policy() }, facts());
        assert_eq!(made.stop_conditions[1], format!("No write once this contract is {words} old."));
    }
}

#[test]
fn an_argument_that_only_ends_like_a_record_is_not_filled() {
    let mut made = contract();
    let slots = made.record[made.record.find("\"contract\"").unwrap()..].to_owned();
    made.steps[1].call.arguments.insert("target".into(), json!(slots));
    let save = made.with_approval(&mandate(None)).steps.remove(1);
    assert_eq!(save.call.arguments["target"], slots);
    assert!(save.call.arguments["text"] == save.expected && !save.expected.contains("{{"));
}

#[test]
fn the_writing_workers_policy_counts_too() {
    let made = contract();
    made.check_allowed(&policy(), &mandate(Some("a"))).unwrap();
    fails(made.check_allowed(&policy(), &mandate(None)), Code::Refused, "requires approval");
    let off = Policy { allow_mutations: false, ..policy() };
    fails(made.check_allowed(&off, &mandate(Some("a"))), Code::Refused, "allow_mutations");
}

#[test]
fn a_branch_is_only_ever_a_name() {
    for branch in ["baton/x", "é/1", "a$(b);c"] {
        check_branch(branch).unwrap();
    }
    for branch in ["", "-f", "+a", "a:b", "a b", "a\nb", "a/../b", "a/", "a.lock", "refs/tags/v", "HEAD", "a*", "a@{1}"]
    {
        fails(check_branch(branch), Code::Refused, "branch name");
    }
}

#[test]
fn a_push_is_one_fixed_commit_and_never_forces() {
    let run = RUN.parse().unwrap();
    let parent = PARENT;
    let commit = |message| Commit::new(&run, TreeId::EMPTY, parent, "Baton <baton@localhost>", message);
    fails(commit("Tidy\n\nBaton-Run: other"), Code::Refused, "only Baton");
    let commit = commit("Tidy").unwrap();
    assert!(commit.as_str().ends_with(&format!("1767323045 +0000\n\nTidy\n\nBaton-Run: {RUN}\n")));
    assert!(commit.is_of(&run, None, TreeId::EMPTY, parent) && !commit.is_of(&run, None, TreeId([2; 20]), parent));
    assert_eq!(commit.clone().in_repo(None), commit);
    let named = commit.clone().in_repo(Some("acme/a"));
    assert!(named.as_str().ends_with(&format!("\n\nBaton-Repo: acme/a\nBaton-Run: {run}\n")));
    let fits =
        |commit: &Commit| [None, Some("acme/a"), Some("a")].map(|repo| commit.is_of(&run, repo, TreeId::EMPTY, parent));
    assert_eq!([fits(&commit), fits(&named)], [[true, false, false], [false, true, false]]);
    assert_eq!(push(None).unwrap().offer(Blob::of(b"")).commit, Some(commit.id()));
    assert_eq!(push(Some(parent)).unwrap().steps[0].call.arguments["old"], parent.to_string());
    fails(push(Some(CommitId([3; 20]))), Code::Refused, "never forces");
}

#[test]
fn a_newer_document_is_unsupported_not_malformed() {
    assert!(matches!(Contract::parse(br#"{"version":2}"#), Err(FormatError::Unsupported(2))));
    assert!(matches!(Evidence::parse(br#"{"version":1}"#), Err(FormatError::Malformed(_))));
}
