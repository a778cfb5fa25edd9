//! Turns a Pangolin plan into the text of a Baton plan, and names all that it cannot carry over.

use std::collections::{BTreeMap, HashSet};

use baton_proto::{NodeId, Pool, text, to_json};
use serde::Deserialize;
use serde_json::Value;

/// The keys that have no field here.
type Others = BTreeMap<String, Value>;

#[derive(Deserialize)]
#[serde(expecting = "an object with `items`")]
struct PangolinPlan {
    id: Option<String>,
    queue: Option<String>,
    items: Vec<PangolinItem>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize)]
#[serde(expecting = "an item, which is an object with an `id`")]
struct PangolinItem {
    id: String,
    executor: Option<String>,
    inputs: Option<Inputs>,
    depends_on: Option<Vec<String>>,
    #[serde(rename = "resourceLocks")]
    locks: Option<Vec<String>>,
    needs: Option<BTreeMap<String, PangolinNeed>>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a `subagent`")]
struct Inputs {
    subagent: Option<String>,
    #[serde(rename = "workerInput")]
    worker_input: Option<Value>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `from` and `select`")]
struct PangolinNeed {
    from: String,
    select: Select,
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a `kind`")]
struct Select {
    kind: String,
    path: Option<String>,
    #[serde(flatten)]
    others: Others,
}

pub struct Converted {
    pub plan: String,
    pub warnings: Vec<String>,
}

pub fn is_plan(text: &str) -> bool {
    serde_json::from_str::<Value>(text).is_ok_and(|plan| plan["items"].is_array() && plan.get("nodes").is_none())
}

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("it is not a Pangolin plan in JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("two items have the id {0:?}")]
    DuplicateId(String),
    #[error("{owner} names {id:?}, which is no item's id")]
    UnknownId { owner: String, id: String },
}

pub fn convert(text: &str) -> Result<Converted, ImportError> {
    let plan: PangolinPlan = serde_json::from_str(text)?;
    let mut ids = HashSet::new();
    if let Some(item) = plan.items.iter().find(|item| !ids.insert(&item.id)) {
        return Err(ImportError::DuplicateId(item.id.clone()));
    }
    let mut warnings = Vec::new();
    let subagents = plan.items.iter().filter_map(|item| item.inputs.as_ref()?.subagent.as_deref());
    let agents = names("subagent", subagents, &mut warnings);
    let nodes = names("item", plan.items.iter().map(|item| &*item.id), &mut warnings);
    let mut writer = PlanWriter { agents, nodes, warnings, lines: Vec::new() };
    writer.plan(&plan)?;
    let PlanWriter { warnings, lines, .. } = writer;
    let notes = warnings.iter().map(|warning| format!("# Note: {}", text::line(warning).replace(is_unprintable, "?")));
    Ok(Converted { plan: notes.chain(lines).map(|line| line + "\n").collect(), warnings })
}

/// A name in Baton for each id. One that is a name already stays as it is.
fn names<'a>(what: &str, ids: impl Iterator<Item = &'a str>, warnings: &mut Vec<String>) -> BTreeMap<&'a str, String> {
    let is_name = |id: &&str| id.parse::<NodeId>().is_ok_and(|name| name.item().is_none());
    let (fit, unfit): (Vec<&str>, Vec<&str>) = ids.partition(is_name);
    let mut names: BTreeMap<&str, String> = fit.into_iter().map(|id| (id, id.to_owned())).collect();
    let mut taken: HashSet<String> = names.values().cloned().collect();
    for (index, id) in unfit.into_iter().enumerate() {
        names.entry(id).or_insert_with(|| {
            let plain = id.replace(|c: char| !c.is_alphanumeric() && c != '_', "-");
            let plain = plain[..plain.floor_char_boundary(100)].trim_matches('-');
            let mut name = if plain.is_empty() { what } else { plain }.to_owned();
            while !taken.insert(name.clone()) {
                name += &format!("-{}", index + 2);
            }
            warnings
                .push(format!("the {what} {id:?} is called {name}, as a name has only letters, digits, `_` and `-`"));
            name
        });
    }
    names
}

/// What YAML cannot hold as it is, or a terminal would act on.
fn is_unprintable(c: char) -> bool {
    matches!(c, '\u{feff}' | '\u{fffe}' | '\u{ffff}')
        || (c != '\\' && text::line(c.encode_utf8(&mut [0; 4])).starts_with('\\'))
}

fn quoted(value: &str) -> String {
    to_json(value).chars().map(|c| if is_unprintable(c) { format!("\\u{:04x}", c as u32) } else { c.into() }).collect()
}

/// A name needs quotes only where YAML would read it as nothing.
fn bare(name: &str) -> String {
    if name.eq_ignore_ascii_case("null") { quoted(name) } else { name.to_owned() }
}

/// Text that Baton will not fill in.
fn literal(text: &str) -> String {
    text.replace("{{", r#"{{ "{{" }}"#)
}

struct PlanWriter<'a> {
    agents: BTreeMap<&'a str, String>,
    nodes: BTreeMap<&'a str, String>,
    warnings: Vec<String>,
    lines: Vec<String>,
}

impl PlanWriter<'_> {
    fn line(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    fn leave_out<'k>(&mut self, owner: &str, prefix: &str, keys: impl IntoIterator<Item = &'k String>) {
        self.warnings.extend(keys.into_iter().map(|key| format!("{owner}: `{prefix}{key}` is not carried over")));
    }

    fn plan(&mut self, plan: &PangolinPlan) -> Result<(), ImportError> {
        self.leave_out("the plan", "", plan.others.keys());
        self.line("version: 1");
        self.lines.extend(plan.id.iter().map(|id| format!("name: {}", quoted(id))));
        self.line("# Fill in the files that the agents start from, and the image that they run in.");
        self.line("# source: .");
        self.line("defaults:\n  # image: my/toolchain");
        let queue = plan.queue.as_deref().unwrap_or("default");
        let pool: Pool = queue.parse().unwrap_or_default();
        self.line(format!("  pool: {}", bare(pool.as_str())));
        if queue != "default" {
            let effect = format!("its nodes run in the pool {pool}, whose workers' slots bound them");
            self.warnings.push(format!("the limit of the queue {queue:?} is not carried over: {effect}"));
        }
        if !self.agents.is_empty() {
            self.line(
                "# Fill in each agent. A subagent's own prompt, model and capabilities are not in a Pangolin plan.",
            );
            self.line("agents:");
            self.lines.extend(self.agents.values().map(|name| format!("  {}: {{kind: claude-code}}", bare(name))));
        }
        self.line(if plan.items.is_empty() { "nodes: {}" } else { "nodes:" });
        plan.items.iter().try_for_each(|item| self.item(item))
    }

    fn node(&self, owner: &str, id: &str) -> Result<String, ImportError> {
        self.nodes
            .get(id)
            .map(|name| bare(name))
            .ok_or_else(|| ImportError::UnknownId { owner: owner.into(), id: id.into() })
    }

    fn item(&mut self, item: &PangolinItem) -> Result<(), ImportError> {
        let owner = format!("item {:?}", item.id);
        self.line(format!("  {}:", self.node(&owner, &item.id)?));
        self.work(&owner, item);
        self.leave_out(&owner, "", item.others.keys());
        let after = item.depends_on.iter().flatten().map(|id| self.node(&owner, id));
        let mut after = after.collect::<Result<Vec<_>, _>>()?;
        let mut needs = Vec::new();
        for (name, PangolinNeed { from, select, others }) in item.needs.iter().flatten() {
            let from = self.node(&owner, from)?;
            let chosen = match (select.kind.as_str(), &select.path) {
                ("patch", None) => "kind: patch".to_owned(),
                ("output", Some(path)) => format!("kind: output, path: {}", quoted(path)),
                (kind, _) => {
                    let why = format!("Baton has no such {kind:?} product, so only the order is kept");
                    self.warnings.push(format!("{owner}: `needs.{name}` is not carried over: {why}"));
                    after.push(from);
                    continue;
                }
            };
            needs.push(format!("      {}: {{from: {from}, select: {{{chosen}}}}}", quoted(name)));
            self.leave_out(&owner, &format!("needs.{name}."), others.keys());
            self.leave_out(&owner, &format!("needs.{name}.select."), select.others.keys());
        }
        let locks: Vec<String> = item.locks.iter().flatten().map(|lock| quoted(&literal(lock))).collect();
        for (key, list) in [("depends_on", after), ("locks", locks)].into_iter().filter(|(_, list)| !list.is_empty()) {
            self.line(format!("    {key}: [{}]", list.join(", ")));
        }
        self.lines.extend((!needs.is_empty()).then(|| format!("    needs:\n{}", needs.join("\n"))));
        Ok(())
    }

    fn work(&mut self, owner: &str, item: &PangolinItem) {
        let executor = item.executor.as_deref().unwrap_or("dispatch");
        let inputs = item.inputs.as_ref();
        let Some((inputs, agent)) = inputs.zip(inputs.and_then(|inputs| self.agents.get(inputs.subagent.as_deref()?)))
        else {
            // Leaving the item out would let the items after it run without it.
            self.line("    run: echo 'Fill in what this item did.'; exit 1");
            let effect = "its node fails until you fill it in";
            return self
                .warnings
                .push(format!("{owner} has no subagent, and {executor:?} is not carried over: {effect}"));
        };
        self.line(format!("    agent: {}", bare(agent)));
        let prompt = literal(&match &inputs.worker_input {
            Some(Value::String(text)) if !text.trim().is_empty() => text.clone(),
            input => format!("{:#}\n", input.as_ref().unwrap_or(&Value::Object(Default::default()))),
        });
        if prompt.starts_with('{') && prompt.ends_with("}\n") && !prompt.contains(|c| c != '\n' && is_unprintable(c)) {
            self.line("    prompt: |");
            self.lines.extend(prompt.lines().map(|line| format!("      {line}")));
        } else {
            self.line(format!("    prompt: {}", quoted(&prompt)));
        }
        if executor != "dispatch" {
            self.warnings.push(format!("{owner}: the executor {executor:?} is not carried over, only its subagent"));
        }
        self.leave_out(owner, "inputs.", inputs.others.keys());
    }
}

#[cfg(test)]
mod tests {
    use crate::Options;
    use baton_proto::plan::Values;
    use serde_json::json;

    use super::*;

    #[test]
    fn text_stays_text_and_all_that_is_lost_is_named() {
        let input = json!({"task": "é {{ params.x }} {{{ #: \\ \"", "lines": ["a\nb"]});
        let odd = "{{ item }}\u{85}\u{2028}\u{feff}\x1b \n";
        let given = json!({"id": "a: b", "queue": "gpu", "pattern": 1, "items": [
            {"id": "edit.a", "executor": "dispatch", "inputs": {"subagent": "code edit", "workerInput": input, "env": 1},
             "resourceLocks": ["src/{{x}}.ts"], "depends_on": null},
            {"id": "edit-a", "executor": "shell", "inputs": {}, "retry\n": 2},
            {"id": "null", "inputs": {"subagent": "check", "workerInput": odd}, "depends_on": ["edit-a"], "needs": {
                "p": {"from": "edit.a", "select": {"kind": "patch"}},
                "o": {"from": "edit.a", "select": {"kind": "output", "path": "x y"}},
                "z": {"from": "edit.a", "select": {"kind": "stream"}}}},
        ]});
        let Converted { plan, warnings } = convert(&given.to_string()).unwrap();
        let parsed =
            crate::parse(plan.as_bytes(), &Options::default()).unwrap_or_else(|why| panic!("{why}\n{plan}")).plan;
        assert!(parsed.nodes.keys().map(NodeId::as_str).eq(["edit-a-2", "edit-a", "null"]));
        let values = Values {
            version: baton_proto::Version::CURRENT,
            run: &"r".parse().unwrap(),
            params: &parsed.params,
            item: None,
            fields: None,
        };
        let prompt = |index: usize| parsed.nodes[index].agent().unwrap().prompt.fill(values);
        assert_eq!((serde_json::from_str::<Value>(&prompt(0)).unwrap(), prompt(2)), (input, odd.to_owned()));
        let first = &parsed.nodes[0];
        let last = &parsed.nodes[2];
        assert_eq!((first.locks[0].fill(values).as_str(), first.pool.as_str()), ("src/{{x}}.ts", "gpu"));
        assert_eq!((last.needs.len(), last.depends_on.len(), parsed.name.as_str()), (2, 2, "a: b"));
        let lost = ["code edit", "edit.a", "`pattern`", "queue", "`inputs.env`", "\"shell\"", "`retry", "`needs.z`"];
        assert!(
            warnings.len() == lost.len() && warnings.iter().zip(lost).all(|(said, it)| said.contains(it)),
            "{warnings:?}"
        );
    }

    #[test]
    fn what_is_not_a_plan_is_refused() {
        let cases = [
            (r#"{"nodes": {}}"#, "missing field `items`"),
            (r#"{"items": [{"id": "a"}, {"id": "a"}]}"#, "two items"),
            (r#"{"items": [{"id": "a", "depends_on": ["b"]}]}"#, "no item's id"),
            (r#"{"items": [{"id": "a", "depends_on": [], "depends_on": []}]}"#, "duplicate field"),
        ];
        for (text, why) in cases {
            assert!(convert(text).is_err_and(|error| error.to_string().contains(why)), "{text}");
        }
    }
}
