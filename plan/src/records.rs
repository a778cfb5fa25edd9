//! What a node takes from each record of its `for_each`, and the records that a plan lists itself.

use std::collections::BTreeSet;

use baton_proto::{
    plan::{ChildFile, Node, Template, Work},
    records::{Format, Records},
    to_json,
};
use serde_json::Value as Json;

use crate::{
    check,
    diagnostic::{DiagnosticSink, Position},
    scalar::unfilled,
    yaml::{Shape, Value},
};

/// `node` must have its work, its settings and its check already.
pub(crate) fn records(node: &Node, key: &str, format: Format) -> Records {
    let mut fields = BTreeSet::new();
    let mut note = |template: &Template| fields.extend(template.fields().map(str::to_owned));
    templates(node).for_each(&mut note);
    if let Work::Read(read) = &node.work {
        read.calls.values().flat_map(|call| call.args.values()).for_each(|value| each_string(value, &mut note));
    }
    let given = node.child().into_iter().flat_map(|child| child.files.values());
    let files = given.filter_map(|file| if let ChildFile::Field(field) = file { Some(field.clone()) } else { None });
    Records { key: key.to_owned(), format, fields, files: files.collect(), whole: node.reads_record() }
}

fn templates(node: &Node) -> impl Iterator<Item = &Template> {
    let works = node.agent().into_iter();
    works
        .flat_map(|work| work.review.iter().map(|review| &review.prompt).chain([&work.prompt]))
        .chain(node.env.values())
        .chain(node.writes.iter().flatten())
        .chain(&node.locks)
        .chain(node.verify.iter().flat_map(check::templates))
        .chain(node.services.values().flat_map(|service| service.env.values()))
        .chain(node.child().into_iter().flat_map(|child| child.params.values()))
}

fn each_string(value: &Json, visit: &mut impl FnMut(&Template)) {
    match value {
        Json::String(text) => visit(&Template::from(text.as_str())),
        Json::Array(items) => items.iter().for_each(|item| each_string(item, visit)),
        Json::Object(members) => members.values().for_each(|member| each_string(member, visit)),
        Json::Null | Json::Bool(_) | Json::Number(_) => {}
    }
}

pub(crate) fn format_of(path: &str) -> Option<Format> {
    match path.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
        "jsonl" | "ndjson" => Some(Format::Jsonl),
        "json" => Some(Format::Json),
        "csv" | "tsv" => Some(Format::Csv),
        _ => None,
    }
}

/// A record as JSON. What JSON spells as a number or a boolean is one, and keeps its spelling.
pub(crate) fn write_json(value: &Value, json: &mut String, report: &mut DiagnosticSink) {
    let mut refuse_template = |text: &str, at: Position| {
        if let Err(why) = unfilled(text) {
            report.error(at, format!("`for_each`: {why}"));
        }
    };
    match &value.shape {
        Shape::Empty | Shape::Null => json.push_str("null"),
        Shape::Scalar { text, plain } => {
            refuse_template(text, value.at);
            if *plain && matches!(serde_json::from_str(text), Ok(Json::Bool(_) | Json::Number(_))) {
                json.push_str(text);
            } else {
                json.push_str(&to_json(&&**text));
            }
        }
        Shape::List(items) => {
            json.push('[');
            for (index, item) in items.iter().enumerate() {
                json.push_str(if index == 0 { "" } else { "," });
                write_json(item, json, report);
            }
            json.push(']');
        }
        Shape::Map(entries) => {
            json.push('{');
            for (index, entry) in entries.iter().enumerate() {
                json.extend([if index == 0 { "" } else { "," }, &to_json(&&*entry.key), ":"]);
                write_json(&entry.value, json, report);
            }
            json.push('}');
        }
    }
}
