//! What a file of records gives each instance. This is format: the verifier reads the file again.

use std::collections::BTreeMap;

use super::{
    Field, Format, Item, Records, csv,
    json::{self, Value},
    row::{Cell, Row, named},
};
use crate::{
    Blob,
    items::{self, BadItems, MOST_ITEMS},
    text::{self, some_of},
    to_json,
};

pub const LARGEST_FILE: u64 = 256 << 20;
/// The fields that templates name travel in each task, so those of one record must fit in a message.
const FIELDS_OF_ONE: usize = 256 << 10;
/// They are in the log too, all in one event.
const FIELDS_OF_ALL: usize = 32 << 20;

/// The keys of a list, and if it has records, one for each key.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Expansion {
    pub items: Vec<String>,
    pub records: Vec<Item>,
}

impl From<Vec<String>> for Expansion {
    fn from(items: Vec<String>) -> Self {
        Self { items, records: Vec::new() }
    }
}

/// `store` gets the bytes of each blob that an item names, as it is read, and so even if a later record is bad.
pub fn read(records: &Records, bytes: &[u8], mut store: impl FnMut(Blob, Vec<u8>)) -> Result<Expansion, BadItems> {
    items::check_size(Some(records), bytes.len() as u64)?;
    let text = text::decode(bytes).map_err(|error| BadItems(error.to_string()))?;
    if text.contains('\0') {
        return Err(BadItems("it is not UTF-8 text; save it as UTF-8, and not as a workbook or UTF-16".into()));
    }
    let text = text.trim_start_matches('\u{feff}');

    let (mut expansion, mut places, mut logged) = (Expansion::default(), Vec::new(), 0);
    let take = |mut row: Row<'_>| {
        if places.len() == MOST_ITEMS {
            return Err(BadItems(format!("it has more than {MOST_ITEMS} records; split the work")));
        }
        let key = row.trim_key(&records.key)?;
        let item = row.item(records, &mut store)?;
        let size = to_json(&item.fields).len();
        logged += size;
        let fix = "read long text from $BATON_ITEM_FILE, or give it to a child plan in `files`";
        let too_long = |limit: String| BadItems(format!("the fields that templates name pass {limit}; {fix}"));
        if size > FIELDS_OF_ONE {
            return Err(too_long(format!("{} KiB in {}", FIELDS_OF_ONE >> 10, row.place)));
        }
        if logged > FIELDS_OF_ALL {
            return Err(too_long(format!("{} MiB in all at {}", FIELDS_OF_ALL >> 20, row.place)));
        }
        expansion.items.push(key);
        expansion.records.push(item);
        places.push(row.place);
        Ok(())
    };
    match records.format {
        Format::Json if text.trim().is_empty() => return Err(BadItems("it is empty; write [] for no records".into())),
        Format::Json | Format::Jsonl => json::rows(text, take)?,
        Format::Csv => csv::rows(text, &records.key, take)?,
    }
    items::check(&expansion.items, |index| format!("the {} of {}", named(&records.key), places[index]))?;
    Ok(expansion)
}

impl<'a> Row<'a> {
    /// Trims the key in the record too, so that `{{ item }}` and its field are equal.
    fn trim_key(&mut self, name: &str) -> Result<String, BadItems> {
        let value = self.value(name)?;
        let written = value.scalar().ok_or_else(|| self.bad(name, "is the key, so it must be text or a number"))?;
        let key = written.trim().to_owned();
        if key.is_empty() {
            return Err(self.bad(name, "is empty; every record needs a key"));
        }
        if key != written {
            self.cells.insert(name.to_owned(), Cell::Text(key.clone()));
        }
        Ok(key)
    }

    fn item(&self, records: &Records, store: &mut impl FnMut(Blob, Vec<u8>)) -> Result<Item, BadItems> {
        let mut keep = |text: String| {
            let blob = Blob::of(text.as_bytes());
            store(blob, text.into_bytes());
            blob
        };
        let mut item = Item::default();
        for name in &records.fields {
            item.fields.insert(name.clone(), self.field(name)?);
        }
        for name in &records.files {
            let text = match self.value(name)? {
                Value::Text(text) => text,
                other => to_json(&other),
            };
            item.files.insert(name.clone(), keep(text));
        }
        if records.whole {
            let values = self.cells.iter().map(|(name, cell)| Ok((name, self.parse(name, cell)?)));
            item.record = Some(keep(to_json(&values.collect::<Result<BTreeMap<_, _>, BadItems>>()?) + "\n"));
        }
        Ok(item)
    }

    fn field(&self, name: &str) -> Result<Field, BadItems> {
        let value = self.value(name)?;
        let text = |value: &Value<'_>| match value.scalar() {
            Some(text) if text.contains('\0') => Err(self.bad(name, "has a NUL character, which no template can hold")),
            Some(text) => Ok(text.to_owned()),
            None => Ok(to_json(value)),
        };
        match &value {
            Value::List(entries) if entries.iter().all(|entry| entry.scalar().is_some()) => {
                entries.iter().map(text).collect::<Result<_, _>>().map(Field::List)
            }
            other => text(other).map(Field::Text),
        }
    }

    /// A field that the node takes, and that must therefore have a value.
    fn value(&self, name: &str) -> Result<Value<'a>, BadItems> {
        let Some(cell) = self.cells.get(name) else {
            let names = some_of(self.cells.keys().map(|name| named(name)));
            let has = if names.is_empty() { names } else { format!(", only {names}") };
            return Err(BadItems(format!("{} has no field {}{has}", self.place, named(name))));
        };
        match self.parse(name, cell)? {
            Value::Null => Err(self.bad(name, "is null; give it a value, or \"\" for none")),
            value => Ok(value),
        }
    }

    fn parse(&self, name: &str, cell: &Cell<'a>) -> Result<Value<'a>, BadItems> {
        Value::of(cell).map_err(|error| self.bad(name, error))
    }

    fn bad(&self, name: &str, why: impl std::fmt::Display) -> BadItems {
        BadItems(format!("the {} of {} {why}", named(name), self.place))
    }
}
