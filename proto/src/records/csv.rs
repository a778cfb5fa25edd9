//! Records from CSV, as spreadsheets and scripts save it.

use std::collections::{BTreeMap, HashSet};

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::row::{Cell, Lines, Place, Row, named};
use crate::{items::BadItems, text::some_of};

const SEPARATORS: [u8; 3] = [b',', b';', b'\t'];
/// As many as a spreadsheet has.
const MOST_COLUMNS: usize = 16_384;

pub(super) fn rows<'a>(
    text: &str,
    key: &str,
    mut take: impl FnMut(Row<'a>) -> Result<(), BadItems>,
) -> Result<(), BadItems> {
    let (mut table, header) = open(text, key)?;
    let mut seen = HashSet::new();
    if let Some(name) = header.names().iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
        return Err(BadItems(format!("line {} names the column {} twice; rename one", header.line, named(name))));
    }
    while let Some(row) = table.next_row()? {
        take(header.name(row)?)?;
    }
    Ok(())
}

/// The table past its header. Its separator is the one that Excel's `sep=` line states, or that gives a column `key`.
fn open<'a>(text: &'a str, key: &str) -> Result<(Table<'a>, Cells), BadItems> {
    let first_line = text.split(['\r', '\n']).next().unwrap_or_default();
    let (separators, start) = match first_line.trim_matches('"').as_bytes() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', separator] => (vec![*separator], first_line.len()),
        _ => (SEPARATORS.to_vec(), 0),
    };
    let (mut readings, mut fault) = (Vec::new(), None);
    for separator in separators {
        let mut table = Table::new(text, start, separator);
        match table.next_row() {
            Ok(Some(Cells { line, cells })) => {
                let cells = cells.iter().map(|name| name.trim().to_owned()).collect();
                readings.push((table, Cells { line, cells }));
            }
            Ok(None) => {}
            Err(error) => fault = fault.or(Some(error)),
        }
    }
    let (fitting, others): (Vec<_>, Vec<_>) =
        readings.into_iter().partition(|(_, header)| header.cells.iter().any(|name| name == key));
    let mut fitting = fitting.into_iter();
    let Some((table, header)) = fitting.next() else {
        let rule = "the first row must name the columns";
        return Err(match others.iter().map(|(_, header)| header).max_by_key(|header| header.cells.len()) {
            Some(header) => {
                let names = some_of(header.names().iter().map(|name| named(name)));
                BadItems(format!("line {} has no column {}, only {names}; {rule}", header.line, named(key)))
            }
            None => fault.unwrap_or_else(|| BadItems(format!("it is empty; {rule}"))),
        });
    };
    if let Some((other, _)) = fitting.find(|(_, other)| other.names() != header.names()) {
        let [one, other] = [table.separator, other.separator].map(char::from);
        let fix = format!("add a first line such as `sep={one}`");
        return Err(BadItems(format!("line {} can be split at {one:?} or at {other:?}; {fix}", header.line)));
    }
    Ok((table, header))
}

struct Cells {
    line: usize,
    cells: Vec<String>,
}

impl Cells {
    /// The cells up to the last that is not empty.
    fn names(&self) -> &[String] {
        &self.cells[..self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)]
    }

    /// Names the cells of `row` by this header.
    fn name<'a>(&self, row: Self) -> Result<Row<'a>, BadItems> {
        let place = Place { line: row.line, record: None };
        let names = self.names();
        // Even an empty cell too many can mean that a separator in a value has shifted those after it.
        if !(names.len()..=self.cells.len()).contains(&row.cells.len()) || row.names().len() > names.len() {
            let counts = format!("{} cells, and line {} names {} columns", row.cells.len(), self.line, names.len());
            let fix = "give every row a cell for each column, and put a cell that holds the separator in double quotes";
            return Err(BadItems(format!("{place} has {counts}; {fix}")));
        }
        if row.names() == names {
            return Err(BadItems(format!("{place} repeats the names of the columns; remove it")));
        }
        // A script's index column has no name, and is kept under the empty one.
        let mut cells = BTreeMap::new();
        for (name, cell) in names.iter().zip(row.cells).filter(|(name, cell)| !name.is_empty() || !cell.is_empty()) {
            if cells.insert(name.clone(), Cell::Text(cell)).is_some() {
                return Err(BadItems(format!("{place} has values in two columns that have no name; name them")));
            }
        }
        Ok(Row { place, cells })
    }
}

struct Table<'a> {
    reader: Reader,
    separator: u8,
    rest: &'a str,
    lines: Lines<'a>,
}

impl<'a> Table<'a> {
    fn new(text: &'a str, start: usize, separator: u8) -> Self {
        let reader = ReaderBuilder::new().delimiter(separator).build();
        Self { reader, separator, rest: &text[start..], lines: Lines::new(text) }
    }

    /// The next row that has something in it.
    fn next_row(&mut self) -> Result<Option<Cells>, BadItems> {
        let mut row = Cells { line: 0, cells: Vec::new() };
        while let Some((written, ends_row)) = self.next_cell() {
            let line = self.lines.of(written);
            if row.cells.is_empty() {
                row.line = line;
            }
            if row.cells.len() == MOST_COLUMNS {
                return Err(BadItems(format!("line {line} has more than {MOST_COLUMNS} cells")));
            }
            row.cells.push(unquote(written).ok_or_else(|| {
                let fix = "put the whole cell in double quotes, right after the separator, and double each quote in it";
                BadItems(format!("line {line} opens a quote that does not close at the end of its cell; {fix}"))
            })?);
            if ends_row && row.names().is_empty() {
                row.cells.clear();
            } else if ends_row {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    /// The next cell as it is written, less the spaces around it, and whether it ends its row.
    ///
    /// The reader's own value is not used, as it forgives a quote that never closes and swallows the rows after it.
    fn next_cell(&mut self) -> Option<(&'a str, bool)> {
        let (mut length, mut unused) = (0, [0; 256]);
        let ends_row = loop {
            let (result, read, _) = self.reader.read_field(&self.rest.as_bytes()[length..], &mut unused);
            length += read;
            match result {
                ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => {}
                ReadFieldResult::Field { record_end } => break record_end,
                ReadFieldResult::End => return None,
            }
        };
        let written = &self.rest[..length - usize::from(!ends_row)];
        self.rest = &self.rest[length..];
        // Files that were joined have a byte order mark at the start of each.
        Some((written.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}').trim_end(), ends_row))
    }
}

fn unquote(written: &str) -> Option<String> {
    let Some(opened) = written.strip_prefix('"') else { return Some(written.to_owned()) };
    let parts: Vec<_> = opened.strip_suffix('"')?.split("\"\"").collect();
    parts.iter().all(|part| !part.contains('"')).then(|| parts.join("\""))
}
