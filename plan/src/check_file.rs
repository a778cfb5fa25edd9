//! The keys of a check, and `{file: PATH}`. Editors show the comments here, through the JSON Schema.

use baton_proto::plan::{Template, given_file_key};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::{
    decode::{Decode, Either, KeyContext, List, Map, Positioned, Scalar},
    diagnostic::{DiagnosticSink, Position},
    file::{CommandFile, Key, NeedFile},
    keys::{Field, Keys, describe_keys, described, keys, read_keys},
    reference::CheckReference,
    scalar::{Count, FilePath, Flag, FromAgent, GivenName, Host, ListProduct, Millis, MustFix, PathValue},
    yaml::{MapEntry, Shape, Value},
};

/// A list of tests. `S` is its form as one scalar.
pub(crate) type ListFile<S = ListProduct> = FileOr<Either<S, List<Template>>>;

keys! {
    /// A check, with exactly one of `run` and `from`.
    struct VerifyFile as "Verify" {
        /// A script or argument vector.
        run: Key<CommandFile>,
        /// `agent` lets the command in the agent's handoff serve. Baton still runs it.
        from: Key<FromAgent>,
        /// The default is the node's image.
        image: Key<Template>,
        /// Hosts that the check may reach. The default is none, whatever the node has.
        network: Key<List<Host>>,
        /// The default is the node's timeout.
        timeout: Key<Millis>,
        /// The JUnit XML that the command writes: outputs/PATH, or a path in the workspace. Globs and templates.
        report: Key<Either<Template, List<Template>>>,
        /// Tests that must fail on the start tree and pass now. With no report, `true` says that of the command.
        must_fix: Key<ListFile<MustFix>>,
        /// Tests that must pass. Failures of all others are excused.
        must_pass: Key<ListFile>,
        /// Tests whose failures are excused.
        may_fail: Key<ListFile>,
        /// Tests that may be removed or skipped.
        may_drop: Key<ListFile>,
        /// Paths, written as for `writes`, that must gain a test which fails without the rest of the change.
        new_tests: Key<List<Template>>,
        /// Inputs that only the check gets: products, files, and the node's own NODE.outputs/PATH and NODE.kept.
        needs: Key<Map<PathValue, FileOr<Either<CheckReference, NeedFile>>>>,
        /// Keeps the command, its output and the tests' names from the agent.
        hidden: Key<Flag>,
        /// How often a check that fails is run again on the same tree. The default is 0.
        retries: Key<Count>,
    }

    /// A file or folder that is sealed when the plan is submitted.
    struct AttachedFile as "File" {
        /// Its path, relative to the plan.
        file: Positioned<FilePath>,
    }
}

/// `{file: PATH}` or `files.NAME`, or another form of the key, which may be a mapping too.
pub(crate) enum FileOr<T> {
    /// A key of the plan's `files`.
    File(String),
    Other(T),
}

impl<T: Decode> Decode for FileOr<T> {
    fn fits(shape: &Shape) -> bool {
        T::fits(shape) || AttachedFile::fits(shape)
    }

    fn expected() -> String {
        format!("{} or {{file: PATH}}", T::expected())
    }

    fn read(value: &Value, context: KeyContext<'_>, report: &mut DiagnosticSink) -> Option<Self> {
        if let Shape::Scalar { text, .. } = &value.shape
            && let Some(Ok(name)) = text.strip_prefix("files.").map(GivenName::parse)
            && !(context.dialect.has_files_node && CheckReference::parse(text).is_ok())
        {
            return Some(Self::File(given_file_key(&name.0)));
        }
        if context.key == "for_each" && value.get("file").is_some() && value.get("key").is_some() {
            report.hinted(context.at, "`file` cannot stand beside `key`", "write `{from: {file: PATH}, key: FIELD}`");
            return None;
        }
        let names_file = value.get("file").is_some();
        if T::fits(&value.shape) && !names_file {
            T::read(value, context, report).map(Self::Other)
        } else {
            AttachedFile::read(value, context, report).map(|attached| Self::File(attached.file.value.0))
        }
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        let given = json_schema!({"type": "string", "pattern": r"^files\.[A-Za-z0-9_-]+$"});
        json_schema!({"anyOf": [T::schema(generator), AttachedFile::schema(generator), given]})
    }
}
