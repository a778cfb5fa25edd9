//! Resolves a node's `for_each`, and checks the node's use of `{{ item }}`.

use baton_proto::{
    NodeId, Version,
    items::{self, BadItems, MOST_ITEMS},
    plan::{ForEach, ITEM_FILE_VARIABLE, Items, Need, Node, Product, Template, Values, globs},
    records::{Expansion, Fields, Format, Records},
    text::quoted,
};

use crate::{
    check::templates,
    check_file::FileOr,
    decode::{Either, List, Positioned, Verbatim},
    diagnostic::Position,
    entry,
    file::{EachFile, ItemsFile, NodeFile},
    graph::{NodeReference, ReferenceUse},
    limits::MAX_CHECKED_LIST_BYTES,
    params::ItemKind,
    records::{format_of, write_json},
    resolver::Resolver,
    scalar::Text,
};

type WrittenList = List<Either<Text, Verbatim>, MOST_ITEMS>;

/// Where the items come from, in either form of `for_each`.
#[derive(Clone, Copy)]
enum Origin<'a> {
    Product(&'a Need),
    File(&'a str),
    List(&'a WrittenList),
}

impl<'a> Origin<'a> {
    fn of(items: &'a ItemsFile) -> Self {
        match items {
            Either::Short(reference) => Self::Product(&reference.0),
            Either::Long(list) => Self::List(list),
        }
    }

    /// The format that its name tells.
    fn format(self) -> Option<Format> {
        match self {
            Self::Product(Need { select: Product::Output { path }, .. }) => format_of(path.as_str()),
            Self::Product(need) => (need.select == Product::Results).then_some(Format::Jsonl),
            Self::File(key) => format_of(key),
            Self::List(_) => Some(Format::Json),
        }
    }
}

fn long_form(file: &NodeFile) -> Option<&EachFile> {
    if let FileOr::Other(Either::Long(long)) = file.for_each.as_deref()? { Some(long) } else { None }
}

pub(crate) fn item_kind(file: &NodeFile) -> ItemKind {
    match long_form(file).and_then(|long| long.key.as_ref()) {
        Some(_) => ItemKind::Record,
        None if file.for_each.is_some() => ItemKind::Plain,
        None => ItemKind::Absent,
    }
}

impl Resolver<'_> {
    /// `node` must have its work, its settings and its check already.
    pub fn for_each(&mut self, file: &NodeFile, node: &Node, links: &mut Vec<NodeReference>) -> Option<ForEach> {
        let Some(each) = &file.for_each else {
            let bounds = [
                ("max_parallel", file.max_parallel.as_ref().map(|key| key.at)),
                ("max_failures", file.max_failures.as_ref().map(|key| key.at)),
                ("min_items", file.min_items.as_ref().map(|key| key.at)),
            ];
            for (key, at) in bounds.into_iter().filter_map(|(key, at)| Some((key, at?))) {
                self.report.error(at, format!("`{key}` means nothing without `for_each`"));
            }
            return None;
        };
        let min_items = file.min_items.as_ref().map_or(self.version.has_gates().into(), |least| least.0);
        let (origin, at) = match &each.value {
            FileOr::File(key) => (Origin::File(key), each.at),
            FileOr::Other(Either::Short(items)) => (Origin::of(items), each.at),
            FileOr::Other(Either::Long(EachFile { from, .. })) => match &from.value {
                FileOr::File(key) => (Origin::File(key), from.at),
                FileOr::Other(items) => (Origin::of(items), from.at),
            },
        };
        let records = match long_form(file) {
            Some(long) => self.records(long, origin, node)?,
            None => None,
        };
        let (items, count) = match origin {
            Origin::Product(need) => (self.product_items(need, records.as_ref(), at, links)?, None),
            Origin::File(key) => (Items::File(key.to_owned()), self.check_file(key, records.as_ref(), node, at)),
            Origin::List(list) => match &records {
                Some(records) => (self.listed_records(list, records, node, at)?, Some(list.0.len())),
                None => (self.listed_items(list, node, at)?, Some(list.0.len())),
            },
        };
        if let Some(count) = count.filter(|count| *count < min_items as usize) {
            let message = format!("`for_each` lists {count} items, and `min_items` is {min_items}");
            self.report.hinted(at, message, format!("list more, or set `min_items: {count}`"));
        }
        if let Some(records) = &records {
            self.guard_hidden_fields(node, records, &items, at);
            if !node.work_reads_record() && node.agent().is_some_and(|work| work.prompt.0.contains(ITEM_FILE_VARIABLE))
            {
                let message = format!("the prompt names ${ITEM_FILE_VARIABLE}, which only a `command` agent gets");
                self.report.warn(at, message, "name each field that it needs, as {{ item.FIELD }}");
            }
        }
        Some(ForEach {
            min_items,
            require_done: self.version.has_gates(),
            items,
            records,
            max_parallel: file.max_parallel.as_ref().map(|width| width.0),
            max_failures: file.max_failures.as_ref().map_or(0, |tolerance| tolerance.0),
        })
    }

    /// The outer `None` means that an error was reported.
    fn records(&mut self, file: &EachFile, origin: Origin<'_>, node: &Node) -> Option<Option<Records>> {
        let (at, message, hint) = match (&file.key, &file.format, origin) {
            (None, None, _) => return Some(None),
            (None, Some(format), _) => {
                (format.at, "`format` means nothing without `key`", "name the field that is the key")
            }
            (_, Some(format), Origin::List(_)) => {
                (format.at, "`format` means nothing for a list in the plan", "remove it")
            }
            (Some(key), format, _) => match format.as_ref().map(|format| format.value).or(origin.format()) {
                Some(format) => return Some(Some(crate::records::records(node, &key.0, format))),
                None => (
                    file.from.at,
                    "the name of the file does not tell how it holds its records",
                    "set `format` to jsonl, json or csv",
                ),
            },
        };
        self.report.hinted(at, message, hint);
        None
    }

    fn product_items(
        &mut self,
        need: &Need,
        records: Option<&Records>,
        at: Position,
        links: &mut Vec<NodeReference>,
    ) -> Option<Items> {
        let hint = match &need.select {
            Product::Results if records.is_none() => format!("write `{{from: {}.results, key: key}}`", need.from),
            Product::Patch | Product::Handoff | Product::Evidence => {
                format!("name a file that the node writes, as {}.outputs/PATH", need.from)
            }
            Product::Output { .. } | Product::Log | Product::Results => {
                links.push(NodeReference {
                    at,
                    to: need.from.clone(),
                    purpose: ReferenceUse::List(need.select.clone()),
                });
                return Some(Items::Product(need.clone()));
            }
        };
        self.report.hinted(at, format!("a node's {} is not a list of items", need.select), hint);
        None
    }

    fn listed_items(&mut self, list: &WrittenList, node: &Node, at: Position) -> Option<Items> {
        let mut items = Vec::with_capacity(list.0.len());
        for Positioned { at, value } in &list.0 {
            let Either::Short(item) = value else {
                let hint = "write `for_each: {from: [...], key: FIELD}`, or put text that holds `: ` in quotes";
                self.report.hinted(*at, "`for_each`: expected text, found a mapping, and records need a `key`", hint);
                return None;
            };
            items.push(item.0.clone());
        }
        match items::check(&items, |index| format!("item {}", index + 1)) {
            Ok(()) => {
                for (item, written) in items.iter().zip(&list.0) {
                    if let Some(why) = self.bad_glob(node, item, None) {
                        self.report.error(written.at, why);
                    }
                }
            }
            Err(why) => self.report.error(at, format!("`for_each`: {why}")),
        }
        Some(Items::List(items))
    }

    fn listed_records(&mut self, list: &WrittenList, records: &Records, node: &Node, at: Position) -> Option<Items> {
        let mut text = "[".to_owned();
        // The same, with each record on its line of the plan, so that an error names that line.
        let mut spaced = text.clone();
        let mut line = 1;
        for (index, Positioned { at, value }) in list.0.iter().enumerate() {
            let Either::Long(record) = value else {
                self.report.hinted(*at, "with `key`, each item is a mapping", "write it as {FIELD: VALUE}");
                return None;
            };
            let mut json = String::new();
            write_json(&record.0, &mut json, self.report);
            let comma = if index == 0 { "" } else { "," };
            text.extend([comma, &json]);
            spaced.extend([comma, &"\n".repeat(at.line.saturating_sub(line) as usize), &json]);
            line = line.max(at.line);
        }
        if !self.reading.is_start() {
            self.check_list("`for_each`", (spaced + "]").as_bytes(), Some(records), node, at);
        }
        Some(Items::Text(text + "]"))
    }

    /// The number of items, once the file's content is known and good.
    fn check_file(&mut self, key: &str, records: Option<&Records>, node: &Node, at: Position) -> Option<usize> {
        let attachment = self.attachments.mark(key, at);
        attachment.is_items = true;
        attachment.is_bound = true;
        let name = quoted(&entry::shown(key));
        if records.is_none() && matches!(format_of(key), Some(Format::Csv | Format::Jsonl)) {
            let hint = "for records, write `for_each: {from: {file: PATH}, key: FIELD}`";
            self.report.warn(at, format!("with no `key`, each whole line of {name} is an item, a header too"), hint);
        }
        let bytes = self.reading.text(key).filter(|_| !self.reading.is_start())?;
        let read = &self.reading.effort.lists;
        read.set(read.get() + bytes.len() as u64);
        (read.get() <= MAX_CHECKED_LIST_BYTES).then(|| self.check_list(&name, bytes, records, node, at))?
    }

    /// Reads a list as a run would, and gives the number of its items if it is good.
    fn check_list(
        &mut self,
        name: &str,
        bytes: &[u8],
        records: Option<&Records>,
        node: &Node,
        at: Position,
    ) -> Option<usize> {
        let read = items::check_size(records, bytes.len() as u64)
            .and_then(|()| items::read(Version::CURRENT, records, bytes, |_, _| {}));
        let checked = read.and_then(|Expansion { items, records }| {
            let mut faults = items.iter().enumerate().filter_map(|(index, item)| {
                let why = self.bad_glob(node, item, records.get(index).map(|record| &record.fields))?;
                Some(BadItems(format!("for the item {}, {why}", quoted(item))))
            });
            faults.next().map_or(Ok(items.len()), Err)
        });
        checked.map_err(|why| self.report.error(at, format!("{name}: {why}"))).ok()
    }

    /// Why the item's instance could only fail, if so.
    fn bad_glob(&self, node: &Node, item: &str, fields: Option<&Fields>) -> Option<String> {
        let writes = node.writes.iter().flatten().map(|entry| ("writes", entry));
        let checked = node.verify.iter().flat_map(|verify| {
            let reports = verify.report.iter().map(|entry| ("report", entry));
            reports.chain(verify.new_tests.iter().map(|entry| ("new_tests", entry)))
        });
        writes.chain(checked).filter(|(_, entry)| entry.has_item()).find_map(|(key, entry)| {
            let error = globs(entry, Values { item: Some(item), fields, ..self.params.as_values() }).err()?;
            self.params.with_placeholders(entry, |values| globs(entry, values)).ok().map(|_| error.in_key(key))
        })
    }

    /// Keeps the records out of the source if a `hidden` check uses them, and warns if its agent has them anyway.
    fn guard_hidden_fields(&mut self, node: &Node, records: &Records, items: &Items, at: Position) {
        let Some(verify) = node.verify.as_ref().filter(|verify| verify.hidden) else { return };
        if !node.check_reads_record() && templates(verify).flat_map(Template::fields).all(|field| field == records.key)
        {
            return;
        }
        self.hide_list(Some(items), at);
        if node.work_reads_record() && node.agent().is_some() {
            let message = "the `hidden` check uses the record, and the agent can read all of it in $BATON_ITEM_FILE";
            self.report.warn(at, message, "run a child plan for each record, and give the check's part in `files`");
        }
    }

    /// Refuses a default that uses `{{ item }}` on a node with no `for_each`, or a field on one with no records. The
    /// node's own templates are checked where they stand.
    pub fn refuse_inherited_item(&mut self, name: &NodeId, at: Position, file: &NodeFile, node: &Node) {
        let (is_wrong, variable, lacks): (fn(&Template) -> bool, _, _) = match self.params.item() {
            ItemKind::Absent => (Template::has_item, "item", "`for_each`"),
            ItemKind::Plain => (|template| template.fields().next().is_some(), "item.FIELD", "`key` in its `for_each`"),
            ItemKind::Record => return,
        };
        let own = &file.settings;
        let own_env = own.env.iter().flat_map(|env| &env.0).flat_map(|env| &env.0);
        let mut env = node.env.iter().filter(|(variable, _)| own_env.clone().all(|(own, _)| own.0 != **variable));
        let mut of_services = node.services.values().flat_map(|service| service.env.values());
        let uses = [
            ("services", own.services.is_none() && of_services.any(is_wrong)),
            ("writes", own.writes.is_none() && node.writes.iter().flatten().any(is_wrong)),
            ("locks", own.locks.is_none() && node.locks.iter().any(is_wrong)),
            ("verify", own.verify.is_none() && node.verify.iter().flat_map(templates).any(is_wrong)),
            ("env", env.any(|(_, value)| is_wrong(value))),
        ];
        for (key, _) in uses.into_iter().filter(|(_, used)| *used) {
            let message = format!("the default `{key}` uses `{{{{ {variable} }}}}`, and `{name}` has no {lacks}");
            self.report.hinted(at, message, format!("give `{name}` its own `{key}`, or null"));
        }
    }
}
