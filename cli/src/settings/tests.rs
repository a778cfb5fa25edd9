//! Precedence, refusals, secrecy, and the manual's list of keys.

use std::collections::BTreeSet;

use super::*;

const FILE: &str = "/etc/baton/baton.toml";

pub(crate) fn settings(file: &str, variables: &[(&str, &str)]) -> Result<Settings> {
    let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    Settings::read(&mut Reader::new(Some((Path::new(FILE), file)), &variables)?, None, &variables)
}

fn refusal(file: &str, variables: &[(&str, &str)]) -> String {
    let error = settings(file, variables).err().unwrap();
    format!("{}; {}", error.message, error.hint.unwrap_or_default())
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for bytes in saved_file::marked_forms("token = 'hunter2'\n[worker]\nname = 'é'\n") {
        std::fs::write(file.path(), bytes).unwrap();
        let read = settings(&saved_file::read(file.path(), LARGEST_FILE).unwrap(), &[]).unwrap();
        assert_eq!((read.token.unwrap().expose(), read.worker.name.as_deref()), ("hunter2", Some("é")));
    }
}

#[test]
fn the_environment_wins_over_the_file_key_by_key() {
    let file = "[worker]\r\nslots = 2\r\npools = ['a']\r\nallow_host = true\r\nlimits.cpus = 0.5\r\n[nats]";
    let variables = [("BATON_WORKER__POOLS", "b, c"), ("BATON_TOKEN", "007\n"), ("BATON_PARAM_A__B", "not a setting")];
    let Settings { worker, token, worker_pools_are_set, .. } = settings(file, &variables).unwrap();
    assert_eq!((worker.slots, worker.allow_host, worker.limits.cpus), (Some(2), true, 0.5));
    assert!(worker_pools_are_set && worker.pools.iter().map(ToString::to_string).eq(["b", "c"]));
    assert_eq!(token.unwrap().expose(), "007");
}

#[test]
fn the_defaults_stay_on_this_machine() {
    let usual = settings("", &[("HOME", "/home/me"), ("XDG_STATE_HOME", "relative")]).unwrap();
    assert!(usual.servers.is_empty() && usual.listen.ip().is_loopback() && !usual.worker.allow_host);
    assert_eq!(usual.key_file().unwrap(), Path::new("/home/me/.local/state/baton/signing.key"));
    assert!(settings("", &[("HOME", ".")]).unwrap().home().is_err());
}

#[test]
fn a_path_in_the_file_starts_from_the_file() {
    assert_eq!(settings("home = 'state'", &[]).unwrap().home().unwrap().0, Path::new("/etc/baton/state"));
}

#[test]
fn an_unknown_key_is_refused_with_the_one_that_was_meant() {
    assert_eq!(
        refusal("[worker]\nslot = 2", &[]),
        format!("worker.slot in {FILE} is not a setting; did you mean worker.slots?")
    );
    assert!(refusal("slots = 2", &[]).ends_with("did you mean worker.slots?"));
    assert!(refusal("[wroker]", &[]).contains("wroker"));
    for name in ["BATON_WORKER__SLOT", "BATON_WORKER_SLOTS"] {
        assert_eq!(refusal("", &[(name, "2")]), format!("{name} is not a setting; did you mean BATON_WORKER__SLOTS?"));
    }
}

#[test]
fn a_bad_value_is_named_and_never_quoted() {
    for (file, named) in [
        ("token = hunter2", "line 1"),
        ("\ntoken = \"hunter2", "line 2"),
        ("token = 'hunter2 x'", "token in"),
        ("server = 'http://me:hunter2@127.0.0.1'", "server in"),
        ("worker.allow_host = 'hunter2'", "worker.allow_host"),
        ("worker.secrets = ['KEY=hunter2']", "worker.secrets"),
        ("worker.secrets.KEY = 'hunter2'", "worker.secrets"),
        ("database.uri = 'hunter2'", "database.url"),
        ("worker.proxy = 'https://me:hunter2@proxy'", "worker.proxy"),
        ("worker.slots = 0", "from 1 to"),
        ("worker.slots = 1.5", "whole number"),
        ("coordinator.lease = 30", "unit"),
        ("home = '~/baton'", "`~`"),
        ("s3.bucket = 'b'\nblobs.directory = '/b'", "both"),
    ] {
        let said = refusal(file, &[]);
        assert!(said.contains(named) && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn the_manual_lists_exactly_the_settings_that_exist() {
    let variables = Variables::new();
    let mut reader = Reader::new(None, &variables).unwrap();
    Settings::read(&mut reader, None, &variables).unwrap();
    let manual = include_str!("../../../docs/settings.md").lines();
    let listed: BTreeSet<&str> = manual.filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    assert_eq!(listed, reader.known.into_iter().collect());
}

#[test]
fn a_gateway_setting_that_would_not_do_what_it_says_is_refused() {
    for (file, said) in [
        ("[gateway]\nallow = ['web_search', 'tools']", "would switch off the checks"),
        ("[gateway.anthropic_headers]\nx-a = '1'\nX-A = '2'", "no name twice"),
        ("[gateway.anthropic_headers]\noverload_wait = '1m'", "belongs above the table"),
        ("[gateway.openai_headers]\nopenai_url = 'http://localhost'", "belongs above the table"),
    ] {
        assert!(refusal(file, &[]).contains(said), "{file}");
    }
    assert!(settings("[gateway]\nallow = ['web_search']\n[gateway.openai_headers]\nx-a = '1'", &[]).is_ok());
}
