//! A plan's parameters, and the checks on the templates that use them.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet, HashMap},
};

use baton_proto::{
    RunId, Time,
    plan::{Template, Values},
    records::{Field, Fields},
    text::quoted,
    trigger::{EventKind, On, TEXT_PARAMS},
};

use crate::{
    decode::{Dialect, Positioned, Scalar},
    diagnostic::{DiagnosticSink, Position},
    file::PlanDocument,
    limits::{MAX_ARGUMENT_BYTES, MAX_LINE_BYTES, MAX_NODE_BYTES, MAX_PARAMS_BYTES},
    reading::Reading,
    scalar::{Fillable, is_image},
    variables::{braced, is_field, openings},
};
use baton_proto::plan::param_variable;

/// What a node's items are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ItemKind {
    Absent,
    Plain,
    Record,
}

pub(crate) struct Params {
    pub values: BTreeMap<String, String>,
    /// The parameters that are required and were not given, or that only a run fills. Their values are empty.
    unset: BTreeSet<String>,
    /// The parameters that hold a stranger's words.
    texts: BTreeSet<String>,
    /// The places in the present node's effect that may use them.
    text_places: RefCell<Vec<Position>>,
    /// A placeholder for the id of a run, with the same length and letters.
    run: RunId,
    /// The length of the present node's templates, once filled.
    filled: Cell<usize>,
    /// That of the present node. The defaults may use any item.
    item: Cell<ItemKind>,
    /// Some node of the plan has records.
    may_have_records: bool,
}

impl Params {
    pub fn resolve(
        file: &PlanDocument,
        on: Option<&On>,
        dialect: Dialect,
        reading: &Reading<'_>,
        report: &mut DiagnosticSink,
    ) -> Self {
        let Reading { options, parent, .. } = reading;
        let events: Vec<EventKind> = on.filter(|_| options.is_trigger).into_iter().flat_map(On::kinds).collect();
        let own_texts = TEXT_PARAMS.into_iter().filter(|_| on.is_some()).map(str::to_owned);
        let open = || parent.iter().flat_map(|parent| parent.open_params.iter().copied());
        let mut params = Self {
            values: BTreeMap::new(),
            unset: BTreeSet::new(),
            texts: own_texts.chain(options.text_params.iter().cloned()).collect(),
            text_places: RefCell::default(),
            run: RunId::new(Time(0), [0; 4]),
            filled: Cell::new(0),
            item: Cell::new(ItemKind::Record),
            may_have_records: dialect.has_records,
        };
        let mut variables = HashMap::new();
        for (name, default) in file.params.iter().flat_map(|params| &params.0) {
            let name = &name.0;
            let at = default.at;
            if let Some(other) = variables.insert(param_variable(name), name) {
                let message = format!("the parameters `{other}` and `{name}` are both ${}", param_variable(name));
                report.hinted(at, message, "rename one");
            }
            let is_open = parent.as_ref().is_some_and(|parent| parent.open_params.contains(name.as_str()));
            let is_open = is_open || !events.is_empty() && events.iter().all(|event| event.overrides(name));
            let value = options.params.get(name).or(default.0.as_ref().map(|text| &text.0)).filter(|_| !is_open);
            match value {
                None if options.allow_missing_params || is_open => {}
                None if !events.is_empty() => {
                    if let Some(event) = events.iter().find(|event| !event.fills(name)) {
                        let message = format!("the parameter `{name}` is required, and `{event}` does not fill it");
                        report.hinted(at, message, format!("give it a default, or pass --param {name}=VALUE"));
                    }
                }
                None if let Some(parent) = parent => report.hinted(
                    at,
                    format!("the parameter `{name}` is required, and `{}` does not give it", parent.name),
                    "add it to that node's `params`",
                ),
                None => report.hinted(
                    at,
                    format!("the parameter `{name}` is required"),
                    format!("pass --param {name}=VALUE"),
                ),
                Some(value) if value.contains('\0') => {
                    report.error(at, format!("the parameter `{name}` cannot hold a NUL character"));
                }
                Some(value) if value.len() > MAX_ARGUMENT_BYTES => {
                    report.error(at, format!("the parameter `{name}` passes the limit of {MAX_ARGUMENT_BYTES} bytes"));
                }
                Some(_) => {}
            }
            if value.is_none() {
                params.unset.insert(name.clone());
            }
            params.values.insert(name.clone(), value.cloned().unwrap_or_default());
        }
        let at = file.params.as_ref().map_or(Position::START, |params| params.at);
        for name in
            options.params.keys().map(String::as_str).chain(open()).filter(|it| !params.values.contains_key(*it))
        {
            let given = match parent {
                Some(parent) => format!("`{}` gives the parameter {}, which", parent.name, quoted(name)),
                None => format!("--param {}", quoted(name)),
            };
            let message = format!("{given} is not among the plan's `params`");
            report.unknown(at, message, name, params.values.keys().map(String::as_str));
        }
        if params.values.values().map(String::len).sum::<usize>() > MAX_PARAMS_BYTES {
            report.error(at, format!("together, the parameters pass the limit of {MAX_PARAMS_BYTES} bytes"));
        }
        params
    }

    pub fn start_node(&self, item: ItemKind) {
        self.item.set(item);
        self.filled.set(0);
    }

    pub fn unset(&self) -> &BTreeSet<String> {
        &self.unset
    }

    pub fn is_unset(&self, param: &str) -> bool {
        self.unset.contains(param)
    }

    /// The parameter that a variable names, if that holds a stranger's words.
    pub fn text_of<'a>(&self, variable: &'a str) -> Option<&'a str> {
        let param = variable.strip_prefix("params.")?;
        (self.texts.contains(param) && self.values.contains_key(param)).then_some(param)
    }

    pub fn texts_in<'a>(&'a self, template: &'a Template) -> impl Iterator<Item = &'a str> {
        template.variables().filter_map(|variable| self.text_of(variable))
    }

    /// Lets the template at this place use a stranger's words, until [`Self::forget_text_places`].
    pub fn allow_texts_at(&self, at: Position) {
        self.text_places.borrow_mut().push(at);
    }

    pub fn forget_text_places(&self) {
        self.text_places.take();
    }

    pub fn item(&self) -> ItemKind {
        self.item.get()
    }

    /// Calls `fill` with [`Self::as_values`], and a placeholder for each field that the template names.
    pub fn with_placeholders<T>(&self, template: &Template, fill: impl FnOnce(Values<'_>) -> T) -> T {
        let fields: Fields = template.fields().map(|name| (name.to_owned(), Field::Text("item".into()))).collect();
        fill(Values { fields: Some(&fields), ..self.as_values() })
    }

    pub fn fill(&self, template: &Template) -> String {
        self.with_placeholders(template, |values| template.fill(values))
    }

    /// The values that fill a template, with placeholders for the run and the item.
    pub fn as_values(&self) -> Values<'_> {
        Values {
            version: baton_proto::Version::CURRENT,
            run: &self.run,
            params: &self.values,
            item: Some("item"),
            fields: None,
        }
    }

    /// Checks a template's variables, and its length once filled. Returns whether all its values are known.
    pub fn check(&self, template: &Template, at: Position, longest: usize, report: &mut DiagnosticSink) -> bool {
        let Some(param) = self.texts_in(template).next() else {
            return self.check_with_texts(template, at, longest, report);
        };
        if self.text_places.borrow().contains(&at) {
            // What takes the words there also cuts them to fit.
            return self.check_with_texts(template, at, usize::MAX, report);
        }
        let message = format!("the parameter `{param}` holds an event's text, which anybody may have written");
        report.hinted(at, message, "use it only in a prompt, in `env`, or in the words of a commit or a pull request");
        false
    }

    /// The same for a template that only passes its values on as data, and so may use a stranger's words.
    pub fn check_with_texts(
        &self,
        template: &Template,
        at: Position,
        longest: usize,
        report: &mut DiagnosticSink,
    ) -> bool {
        let mut known = true;
        let mut length = template.0.len();
        for name in template.variables().filter(|name| *name != Template::BRACES) {
            let param = name.strip_prefix("params.");
            match param.and_then(|param| self.values.get_key_value(param)) {
                Some((param, value)) => {
                    known &= !self.unset.contains(param);
                    length = length.saturating_add(value.len());
                }
                None if name == "run.id" => length += self.run.as_str().len(),
                None if name == "item" && self.item() != ItemKind::Absent => length += "item".len(),
                None if is_field(name) && name != "item." && self.item() == ItemKind::Record => length += "item".len(),
                None => {
                    known = false;
                    self.refuse(name, at, report);
                }
            }
        }
        let tail = template.0.rsplit("}}").next().unwrap_or_default();
        if let Some((name, _)) = openings(tail).find(|(name, _)| !is_field(name) || self.has_records()) {
            report.hinted(at, format!("the braces before {} are not closed", quoted(name)), "end them with `}}`");
        }
        // `length` counts each variable's name as well as its value. It only spares the filling of a huge text.
        let too_long = length > longest && (length - template.0.len() > longest || self.fill(template).len() > longest);
        if too_long {
            report.error(at, format!("once filled, the text is longer than the limit of {longest} bytes"));
            return false;
        }
        let before = self.filled.replace(self.filled.get().saturating_add(length));
        if before <= MAX_NODE_BYTES && self.filled.get() > MAX_NODE_BYTES {
            report.error(at, format!("once filled, the node passes the limit of {} MiB", MAX_NODE_BYTES >> 20));
        }
        known
    }

    fn has_records(&self) -> bool {
        self.item() == ItemKind::Record && self.may_have_records
    }

    /// Whether every parameter that the template uses has a value.
    pub fn fills(&self, template: &Template) -> bool {
        !template.variables().filter_map(|name| name.strip_prefix("params.")).any(|param| self.unset.contains(param))
    }

    /// Whether the template gives the same text in every run and for every item.
    pub fn is_fixed(&self, template: &Template) -> bool {
        let is_set = |param: &str| self.values.contains_key(param) && !self.unset.contains(param);
        template.variables().all(|name| name == Template::BRACES || name.strip_prefix("params.").is_some_and(is_set))
    }

    fn refuse(&self, name: &str, at: Position, report: &mut DiagnosticSink) {
        let message = format!("unknown template variable {}", braced(name));
        match name.strip_prefix("params.") {
            Some(_) if self.values.is_empty() => report.hinted(at, message, "declare it under `params`"),
            Some(param) => report.unknown(at, message, param, self.values.keys().map(String::as_str)),
            None if name == "item" => report.error(at, "`{{ item }}` needs `for_each` on its node"),
            None if is_field(name) && self.item() != ItemKind::Record => {
                let hint = "write `for_each: {from: LIST, key: FIELD}`";
                report.hinted(at, format!("{} needs a `for_each` with a `key` on its node", braced(name)), hint);
            }
            None => {
                report.hinted(at, message, r#"use params.NAME, item or run.id, or write {{ "{{" }} for two braces"#)
            }
        }
    }

    /// Checks a template, and gives its text as a run would fill it, if that can be known.
    pub fn preview(
        &self,
        template: &Positioned<Template>,
        longest: usize,
        report: &mut DiagnosticSink,
    ) -> Option<String> {
        self.check(template, template.at, longest, report).then(|| self.fill(template))
    }

    /// Fills the value of a key that takes only params, if they are all known.
    pub fn fill_now(
        &self,
        key: &str,
        template: &Template,
        at: Position,
        report: &mut DiagnosticSink,
    ) -> Option<String> {
        if let Some(name) = template.variables().find(|name| matches!(*name, "run.id" | "item") || is_field(name)) {
            report.error(at, format!("`{key}` takes params only, not {}", braced(name)));
            return None;
        }
        self.check(template, at, MAX_LINE_BYTES, report).then(|| self.fill(template))
    }

    /// The value of a key that params may fill. A filled value is checked as a written one is. `None` means that an
    /// error was reported, or that a parameter has no value yet.
    pub fn value<T: Scalar + Clone>(
        &self,
        key: &str,
        file: &Positioned<Fillable<T>>,
        report: &mut DiagnosticSink,
    ) -> Option<T> {
        let filled = match &file.value {
            Fillable::Written(value) => return Some(value.clone()),
            Fillable::Template(template) => self.fill_now(key, template, file.at, report)?,
        };
        T::parse(&filled).map_err(|why| report.error(file.at, format!("`{key}`, once filled: {why}"))).ok()
    }

    pub fn image(&self, template: &Template, at: Position, report: &mut DiagnosticSink) -> String {
        let Some(image) = self.fill_now("image", template, at, report) else { return template.0.clone() };
        check_image(&image, "`image`", at, report);
        image
    }
}

pub(crate) fn check_image(image: &str, origin: &str, at: Position, report: &mut DiagnosticSink) {
    if !is_image(image) {
        let hint = "use [REGISTRY/]NAME[:TAG][@sha256:HEX], with the name in lower case";
        report.hinted(at, format!("{origin}: {} is not an image", quoted(image)), hint);
    }
}
