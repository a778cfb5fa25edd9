//! The keys of a plan's `on`. Editors show the comments here, through the JSON Schema.

use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::{
    decode::{Decode, KeyContext, List, Positioned},
    diagnostic::{DiagnosticSink, Position},
    file::Key,
    keys::{Field, Keys, describe_keys, described, keys, read_keys},
    scalar::{CommandWord, Count, Line, Login, RepositoryPattern, Word},
    yaml::{MapEntry, Shape, Value},
};

keys! {
    /// The events that start a run, once `baton trigger add` has stored the plan.
    struct OnFile as "On" {
        /// Times of the day, week or year.
        schedule: Key<ScheduleFile>,
        /// A new comment on an issue or a pull request that starts with a command.
        comment: Key<CommentFile>,
        /// A label that is added to an issue or a pull request.
        label: Key<LabelFile>,
        /// The checks of a commit that Baton pushed have ended, and one has failed.
        checks_failed: Key<ChecksFailedFile>,
    }

    /// When a schedule ticks.
    struct ScheduleFile as "Schedule" {
        /// Minute, hour, day of the month, month and day of the week, such as "0 3 * * 1-5".
        cron: Positioned<Line>,
        /// A name from the IANA database, such as Europe/Paris. The default is UTC.
        timezone: Key<Line>,
    }

    /// Which comments start a run.
    struct CommentFile as "OnComment" {
        /// The connector whose forge sends the event.
        connector: Positioned<Word>,
        /// Names of repositories, in which `*` stands for any text.
        repos: Positioned<List<RepositoryPattern>>,
        /// The comment's first word, such as /baton.
        command: Positioned<CommandWord>,
        /// The logins of those who may give the command.
        actors: Positioned<List<Login>>,
    }

    /// Which labels start a run.
    struct LabelFile as "OnLabel" {
        /// The connector whose forge sends the event.
        connector: Positioned<Word>,
        /// Names of repositories, in which `*` stands for any text.
        repos: Positioned<List<RepositoryPattern>>,
        /// The label.
        name: Positioned<Line>,
        /// The logins of those who may start a run by adding it.
        actors: Positioned<List<Login>>,
    }

    /// Which failed checks start a run.
    struct ChecksFailedFile as "OnChecksFailed" {
        /// The connector that pushed the commit, and whose forge sends the event.
        connector: Positioned<Word>,
        /// Names of repositories, in which `*` stands for any text.
        repos: Positioned<List<RepositoryPattern>>,
        /// The most runs for a branch since a person last pushed or commanded. The default is 2.
        max_rounds: Key<Count>,
    }
}
