//! What one plan of a family is read with: its options, and what the plans above it fix.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
};

use baton_proto::{
    Blob, NodeId,
    plan::{PlanFile, given_file_key},
};

use crate::{
    options::{Options, Stage},
    source::SourceKind,
};

pub(crate) struct Reading<'a> {
    pub options: &'a Options,
    /// Those of the root's options, which all plans of the family share.
    pub texts: Option<&'a BTreeMap<Blob, Vec<u8>>>,
    /// The text of each plan from the root down to this one.
    pub lineage: Vec<Blob>,
    /// Present while a child is checked as a part of its root.
    pub parent: Option<ParentNode<'a>>,
    pub effort: &'a Effort,
}

/// The `plan` node that a child is checked for.
pub(crate) struct ParentNode<'a> {
    pub name: &'a NodeId,
    /// What the keys of the child's files start with in the submission.
    pub prefix: String,
    /// The parameters whose values only a run knows.
    pub open_params: BTreeSet<&'a str>,
    pub files: BTreeSet<&'a str>,
    pub source: &'a SourceKind,
}

/// The bytes read for a whole family. Many nodes can name one child or one list.
#[derive(Default)]
pub(crate) struct Effort {
    pub children: Cell<usize>,
    pub lists: Cell<u64>,
}

impl<'a> Reading<'a> {
    pub fn file(&self, key: &str) -> Option<&'a PlanFile> {
        self.options.files.as_ref()?.get(key)
    }

    pub fn content(&self, blob: Blob) -> Option<&'a [u8]> {
        self.texts?.get(&blob).map(Vec::as_slice)
    }

    /// The bytes of an entry that is one file, once they are known.
    pub fn text(&self, key: &str) -> Option<&'a [u8]> {
        if let PlanFile::File(file) = self.file(key)? { self.content(file.blob) } else { None }
    }

    /// The entries whose keys start with `prefix`, by the rest of the key.
    pub fn files_below<'p>(&self, prefix: &'p str) -> impl Iterator<Item = (&'a str, &'a PlanFile)> + use<'a, 'p> {
        let rest = self.options.files.iter().flat_map(|files| files.range(prefix.to_owned()..));
        rest.map_while(move |(key, file)| Some((key.strip_prefix(prefix)?, file)))
    }

    pub fn is_given(&self, name: &str) -> bool {
        match &self.parent {
            Some(parent) => parent.files.contains(name),
            None => self.file(&given_file_key(name)).is_some(),
        }
    }

    pub fn is_child(&self) -> bool {
        self.parent.is_some() || self.is_start()
    }

    pub fn is_start(&self) -> bool {
        self.options.stage == Stage::ChildStart
    }

    pub fn prefix(&self) -> &str {
        self.parent.as_ref().map_or("", |parent| &parent.prefix)
    }
}
