//! The single values of a plan's file: names, amounts and choices, each checked as it is read.

use baton_proto::{
    HistoryDepth, NodeId, Pool, RelPath,
    effect::is_repo_name,
    items::MOST_ITEMS,
    plan::{Fix, Need, Product, Role, Template, param_variable},
    records::Format,
    trigger::is_login,
};
use schemars::{Schema, json_schema};

use crate::{
    decode::Scalar,
    entry,
    limits::{MAX_ARGUMENT_BYTES, MAX_COUNT, MAX_DURATION_MS},
    reference::Reference,
    scalar_error::ScalarError,
    variables::variable_in,
    version::PlanVersion,
};

/// Declares a value that `$parse` reads, and that is refused as "not `$what`: use `$rule`".
macro_rules! scalar {
    ($name:ident($inner:ty), $what:literal, $rule:literal, $schema:tt, $parse:expr) => {
        #[derive(Clone)]
        pub(crate) struct $name(pub $inner);

        impl Scalar for $name {
            const EXPECTED: &str = $what;

            fn parse(text: &str) -> Result<Self, ScalarError> {
                unfilled(text)?;
                let parse: fn(&str) -> Option<$inner> = $parse;
                parse(text).map(Self).ok_or_else(|| ScalarError::Invalid {
                    text: text.into(),
                    what: $what,
                    rule: $rule,
                })
            }

            fn schema() -> Schema {
                json_schema!($schema)
            }
        }
    };
}

/// Reads one of a few words.
macro_rules! choice {
    ($name:ty { $($word:literal => $value:expr),+ }) => {
        impl Scalar for $name {
            fn parse(text: &str) -> Result<Self, ScalarError> {
                match text {
                    $($word => Ok($value),)+
                    _ => Err(ScalarError::UnknownChoice { text: text.into(), choices: &[$($word),+] }),
                }
            }

            fn schema() -> Schema {
                json_schema!({"enum": [$($word),+]})
            }
        }
    };
}

/// Refuses a template variable in text that is never filled.
pub(crate) fn unfilled(text: &str) -> Result<(), ScalarError> {
    variable_in(text).map_or(Ok(()), |name| Err(ScalarError::Unfilled(name.into())))
}

/// Any text.
pub(crate) struct Text(pub String);

impl Scalar for Text {
    fn parse(text: &str) -> Result<Self, ScalarError> {
        unfilled(text).map(|()| Self(text.to_owned()))
    }
}

/// A script, or one argument of a program.
pub(crate) struct Argument(pub String);

impl Scalar for Argument {
    fn parse(text: &str) -> Result<Self, ScalarError> {
        if text.len() > MAX_ARGUMENT_BYTES {
            return Err(ScalarError::TooLong);
        }
        let Some(name) = variable_in(text) else { return Ok(Self(text.to_owned())) };
        let instead = match name.strip_prefix("params.") {
            Some(param) => format!("read \"${}\" in a script", param_variable(param)),
            None if name == "item" => "read \"$BATON_ITEM\" in a script".to_owned(),
            None => "pass the value through `env`".to_owned(),
        };
        Err(ScalarError::UnfilledInCode { variable: name.into(), instead })
    }
}

/// A value that params may fill. Text that names none of Baton's variables is taken as written, braces and all.
#[derive(Clone)]
pub(crate) enum Fillable<T> {
    Written(T),
    Template(Template),
}

impl<T: Scalar> Scalar for Fillable<T> {
    const EXPECTED: &str = T::EXPECTED;

    fn parse(text: &str) -> Result<Self, ScalarError> {
        if variable_in(text).is_some() { Ok(Self::Template(text.into())) } else { T::parse(text).map(Self::Written) }
    }

    fn schema() -> Schema {
        <T as Scalar>::schema()
    }
}

impl Scalar for Template {
    const IS_TEMPLATE: bool = true;

    fn parse(text: &str) -> Result<Self, ScalarError> {
        Ok(text.into())
    }
}

impl Scalar for NodeId {
    const EXPECTED: &str = "a node's name";

    fn parse(text: &str) -> Result<Self, ScalarError> {
        let node: NodeId = text.parse()?;
        match node.item() {
            Some(_) => Err(ScalarError::NamesItem(node.plan_node())),
            None => Ok(node),
        }
    }
}

impl Scalar for Pool {
    fn parse(text: &str) -> Result<Self, ScalarError> {
        Ok(text.parse()?)
    }
}

pub(crate) struct PathValue(pub RelPath);

impl Scalar for PathValue {
    const EXPECTED: &str = "a path";

    fn parse(text: &str) -> Result<Self, ScalarError> {
        unfilled(text)?;
        let bare = text.strip_prefix("./").unwrap_or(text);
        Ok(Self(bare.strip_suffix('/').unwrap_or(bare).parse()?))
    }
}

impl Scalar for PlanVersion {
    const EXPECTED: &str = "the number 1 or 2";

    fn parse(text: &str) -> Result<Self, ScalarError> {
        match decimal(text, 0) {
            Some(1) => Ok(Self::V1),
            Some(2) => Ok(Self::V2),
            Some(newer @ 3..) => Err(ScalarError::NewerVersion(newer)),
            _ => Err(ScalarError::Invalid { text: text.into(), what: "a version", rule: "1 or 2" }),
        }
    }

    fn schema() -> Schema {
        json_schema!({"enum": [1, 2]})
    }
}

pub(crate) enum AgentKind {
    ClaudeCode,
    Codex,
    Command,
}

pub(crate) enum ProductKind {
    Whole(Product),
    Output,
}

pub(crate) struct FromAgent;

choice!(AgentKind { "claude-code" => Self::ClaudeCode, "codex" => Self::Codex, "command" => Self::Command });
choice!(Role { "explore" => Self::Explore, "implement" => Self::Implement, "verify" => Self::Verify, "fix" => Self::Fix });
choice!(FromAgent { "agent" => Self });
choice!(ProductKind {
    "patch" => Self::Whole(Product::Patch),
    "handoff" => Self::Whole(Product::Handoff),
    "evidence" => Self::Whole(Product::Evidence),
    "log" => Self::Whole(Product::Log),
    "results" => Self::Whole(Product::Results),
    "output" => Self::Output
});
choice!(Format { "jsonl" => Self::Jsonl, "json" => Self::Json, "csv" => Self::Csv });

scalar!(Line(String), "a line of text", "1 to 1024 bytes with no control character", {"type": ["string", "number"]},
    |text| is_line(text, 1024).then(|| text.to_owned()));
scalar!(Operand(String), "a git address or revision", "one line of up to 1024 bytes that does not start with `-`",
    {"type": ["string", "number"]},
    |text| (is_line(text, 1024) && !text.starts_with('-')).then(|| text.to_owned()));
scalar!(Identifier(String), "a name", "up to 256 bytes with no space, not starting with `-`", {"type": "string"},
    |text| (is_line(text, 256) && !text.starts_with('-') && !text.contains(char::is_whitespace))
        .then(|| text.to_owned()));
scalar!(Word(String), "a name", "up to 128 bytes of letters, digits, `_` and `-`, not starting with `-`",
    {"type": "string"},
    |text| text.parse::<NodeId>().ok().filter(|word| word.item().is_none()).map(|_| text.to_owned()));
scalar!(ParamName(String), "a parameter's name", "up to 64 ASCII letters, digits, `_` and `-`, not starting with `-`",
    {"type": "string"},
    |text| is_ascii_name(text, 64, "_-").then(|| text.to_owned()));
scalar!(GivenName(String), "a file's name", "up to 64 ASCII letters, digits, `_` and `-`, not starting with `-`",
    {"type": "string"},
    |text| is_ascii_name(text, 64, "_-").then(|| text.to_owned()));
scalar!(Repository(String), "a repository's name", 
    "ASCII letters, digits, `.`, `_` and `-`, with `/` between its parts, no `..`, and no part that starts with `-`",
    {"type": "string"}, |text| is_repo_name(text).then(|| text.to_owned()));
scalar!(RepositoryPattern(String), "a repository's name", "OWNER/NAME, in which `*` stands for any text",
    {"type": "string"},
    |text| (text.contains(['/', '*']) && is_repo_name(&text.replace('*', "a"))).then(|| text.to_owned()));
scalar!(Login(String), "a login", "an account's name on the forge, with no `@` and no `*`",
    {"type": ["string", "integer"]}, |text| is_login(text).then(|| text.to_owned()));
scalar!(CommandWord(String), "a command", "one word of up to 64 bytes, such as /baton", {"type": "string"},
    |text| (is_line(text, 64) && !text.contains(char::is_whitespace)).then(|| text.to_owned()));
scalar!(OutputPath((NodeId, RelPath)), "an output", "NODE.outputs/PATH",
{"type": "string", "pattern": r"^[^.]+\.outputs/.+$"},
|text| match output(text)? {
    Need { from, select: Product::Output { path } } => Some((from, path)),
    _ => None,
});
scalar!(VariableName(String), "a variable's name",
"up to 256 ASCII letters, digits and `_`, starting with neither a digit nor `BATON_`",
{"type": "string", "pattern": "^[A-Za-z_][A-Za-z0-9_]*$"},
|text| {
    let reserved = text.starts_with("BATON_") || text.starts_with(|c: char| c.is_ascii_digit());
    (is_ascii_name(text, 256, "_") && !reserved).then(|| text.to_owned())
});
scalar!(User(String), "a user", "NAME or UID, with an optional :GROUP", {"type": ["string", "integer"]},
    |text| text.splitn(2, ':').all(is_account).then(|| text.to_owned()));
scalar!(Host(String), "a host", "NAME or NAME:PORT with no scheme or path, where a name may start with `*.`",
    {"type": "string"}, host);
scalar!(Flag(bool), "true or false", "one of those words", {"type": "boolean"}, |text| text.parse().ok());
scalar!(FilePath(String), "a file's path", 
    "one line of up to 1024 bytes, relative to the plan, with no `//` and no `files:` at its start", {"type": "string"},
    |text| (is_line(text, 1024) && !text.starts_with('/') && entry::is_plain(text)).then(|| text.to_owned()));
scalar!(ListProduct(Need), "a file of tests", "NODE.outputs/PATH or {file: PATH}, or write a list as [a, b]",
    {"type": "string", "pattern": r"^[^.]+\.outputs/.+$"}, output);
scalar!(MustFix(Option<Need>), "`true` or a file of tests",
    "NODE.outputs/PATH or {file: PATH}, or write a list as [a, b]",
    {"anyOf": [{"const": true}, {"type": "string", "pattern": r"^[^.]+\.outputs/.+$"}]},
    |text| if text == "true" { Some(None) } else { output(text).map(Some) });
scalar!(Count(u32), "a count", "a whole number from 0 to the limit of 100",
    {"type": "integer", "minimum": 0, "maximum": MAX_COUNT}, count);
scalar!(Turns(u32), "a number of turns", "a whole number from 1 to the limit of 100000",
    {"type": "integer", "minimum": 1, "maximum": 100_000},
    |text| decimal(text, 0).filter(|turns| (1..=100_000).contains(turns))?.try_into().ok());
scalar!(ServerName(String), "a server's name", "up to 32 ASCII letters, digits, `_` and `-`, not starting with `-`",
    {"type": "string"}, |text| is_ascii_name(text, 32, "_-").then(|| text.to_owned()));
scalar!(ServerUrl(String), "a server's address", "http:// or https:// with a host, no password and no variable",
{"type": "string", "pattern": "^https?://"},
|text| {
    let rest = text.strip_prefix("https://").or(text.strip_prefix("http://"))?;
    host(rest.split(['/', '?']).next()?)?;
    let is_plain = is_line(text, 1024) && !text.contains(char::is_whitespace) && !text.contains("${");
    is_plain.then(|| text.to_owned())
});
scalar!(MaxParallel(u32), "a number of items", "a whole number from 1 to the limit of 100000",
    {"type": "integer", "minimum": 1, "maximum": MOST_ITEMS}, |text| item_count(text).filter(|width| *width > 0));
scalar!(ItemCount(u32), "a number of items", "a whole number from 0 to the limit of 100000",
    {"type": "integer", "minimum": 0, "maximum": MOST_ITEMS}, item_count);
scalar!(FixRule(Fix), "`ask` or a number of rounds", "`ask`, or a whole number from 0 to the limit of 100",
    {"anyOf": [{"const": "ask"}, {"type": "integer", "minimum": 0, "maximum": MAX_COUNT}]},
    |text| if text == "ask" { Some(Fix::Ask) } else { count(text).map(Fix::Rounds) });
scalar!(Depth(HistoryDepth), "`all` or a number of commits", "`all`, or a whole number from 1 to 1000000000",
    {"anyOf": [{"const": "all"}, {"type": "integer", "minimum": 1, "maximum": 1_000_000_000}]}, depth);
scalar!(Millis(u64), "a duration", "a number with a unit, such as 90s or 1h30m, from 1ms to the limit of 30d",
    {"type": "string"}, |text| millis(text).filter(|millis| *millis > 0));
scalar!(Wait(u64), "a duration", "a number with a unit, such as 500ms or 2m, up to the limit of 30d",
    {"type": "string"}, millis);
scalar!(Millicpus(u32), "a number of CPUs", "0.01 to 1024, with at most three decimals",
    {"type": ["number", "string"], "minimum": 0.01, "maximum": 1024},
    |text| decimal(text, 3).filter(|milli| (10..=1_024_000).contains(milli))?.try_into().ok());
scalar!(Bytes(u64), "a size", "a number with a unit, such as 512MiB or 1.5GiB, from 16MiB to 64TiB",
    {"type": ["string", "integer"]}, bytes);
scalar!(MicroUsd(u64), "an amount of dollars", "a plain number above 0, such as 20 or 0.50, with at most six decimals",
    {"type": "number", "exclusiveMinimum": 0}, |text| decimal(text, 6).filter(|micro| *micro > 0));
scalar!(Tokens(u64), "a number of tokens", "a plain whole number above 0", {"type": "integer", "minimum": 1},
    |text| decimal(text, 0).filter(|tokens| *tokens > 0));

pub(crate) fn is_line(text: &str, longest: usize) -> bool {
    !text.trim().is_empty() && text.len() <= longest && !text.contains(char::is_control)
}

fn is_ascii_name(text: &str, longest: usize, marks: &str) -> bool {
    (1..=longest).contains(&text.len())
        && !text.starts_with('-')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_account(text: &str) -> bool {
    if is_digits(text) { text.parse::<i32>().is_ok() } else { is_ascii_name(text, 32, "_-.") }
}

/// The number times ten to the power `places`, if that is whole and fits a database's integer.
fn decimal(text: &str, places: u8) -> Option<u64> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    // `100.000` may be a count with its thousands marked.
    let grouped = places == 0 && fraction.len() == 3 && digits == text;
    if whole.len() + fraction.len() == 0 || !is_digits(whole) || !is_digits(fraction) || grouped {
        return None;
    }
    let number: u128 = format!("{whole}{fraction}").parse().ok()?;
    let shift = i64::from(places) + i64::from(exponent.parse::<i8>().ok()?) - fraction.len() as i64;
    let factor = 10u128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
    let scaled =
        if shift < 0 { number.is_multiple_of(factor).then(|| number / factor)? } else { number.checked_mul(factor)? };
    i64::try_from(scaled).ok()?.try_into().ok()
}

fn output(text: &str) -> Option<Need> {
    Reference::parse(text)
        .ok()
        .map(|reference| reference.0)
        .filter(|need| matches!(need.select, Product::Output { .. }))
}

fn count(text: &str) -> Option<u32> {
    decimal(text, 0)?.try_into().ok().filter(|count| *count <= MAX_COUNT)
}

fn depth(text: &str) -> Option<HistoryDepth> {
    if text == "all" {
        return Some(HistoryDepth::All);
    }
    decimal(text, 0).filter(|count| (1..=1_000_000_000).contains(count))?.try_into().ok().map(HistoryDepth::Commits)
}

fn item_count(text: &str) -> Option<u32> {
    decimal(text, 0).filter(|count| *count <= MOST_ITEMS as u64)?.try_into().ok()
}

fn millis(text: &str) -> Option<u64> {
    let span = humantime::parse_duration(text).ok().filter(|span| span.subsec_nanos() % 1_000_000 == 0)?;
    span.as_millis().try_into().ok().filter(|millis| *millis <= MAX_DURATION_MS)
}

/// Every unit is a power of 1024, as in Docker.
fn bytes(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" | "ki" | "kib" => 10,
        "m" | "mb" | "mi" | "mib" => 20,
        "g" | "gb" | "gi" | "gib" => 30,
        "t" | "tb" | "ti" | "tib" => 40,
        _ => return None,
    };
    let bytes = (u128::from(decimal(number.trim_end(), 3)?) << shift) / 1000;
    bytes.try_into().ok().filter(|bytes| (6 << 20..=64 << 40).contains(bytes))
}

fn host(text: &str) -> Option<String> {
    let (name, port) = text.split_once(':').map_or((text, None), |(name, port)| (name, Some(port)));
    let is_port = |port: &str| is_digits(port) && !port.starts_with('0') && port.parse::<u16>().is_ok();
    let is_label = |label: &str| is_ascii_name(label, 63, "-_") && !label.ends_with('-');
    let is_name = name.len() <= 253 && name.strip_prefix("*.").unwrap_or(name).split('.').all(is_label);
    (is_name && port.is_none_or(is_port)).then(|| text.to_ascii_lowercase())
}

/// Whether this is `[REGISTRY/]NAME[:TAG][@DIGEST]`, or an image's id.
pub(crate) fn is_image(text: &str) -> bool {
    let (named, digest) = text.split_once('@').map_or((text, None), |(named, digest)| (named, Some(digest)));
    let (registry, rest) = match named.split_once('/') {
        Some((first, rest)) if first.contains(['.', ':']) => (Some(first), rest),
        _ => (None, named),
    };
    let (path, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_part = |part: &str| {
        part.starts_with(plain) && part.ends_with(plain) && part.chars().all(|c| plain(c) || "._-".contains(c))
    };
    text.len() <= 512
        && registry.is_none_or(|registry| !registry.starts_with('*') && host(registry).is_some())
        && path.split('/').all(is_part)
        && is_ascii_name(tag, 128, "_.-")
        && !tag.starts_with('.')
        && digest.is_none_or(|digest| digest.parse::<baton_proto::Digest>().is_ok())
}
