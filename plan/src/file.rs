//! The keys of a plan's file. Editors show the comments here, through the JSON Schema.

use baton_proto::{
    NodeId, Pool,
    handoff::MAX_REFERENCES,
    items::MOST_ITEMS,
    plan::{Role, Template},
    records::Format,
};
use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};

use crate::{
    agent_file::AgentFile,
    check_file::{FileOr, VerifyFile},
    decode::{Boxed, Decode, Either, KeyContext, List, Map, Nullable, Positioned, Verbatim},
    diagnostic::{DiagnosticSink, Position},
    effect::EffectFile,
    keys::{Field, Keys, describe_keys, described, keys, read_keys},
    limits::{MAX_NODES, MAX_SERVICES},
    on_file::OnFile,
    reference::{ChildReference, Reference},
    sandbox_file::{CacheFile, ServiceFile},
    scalar::*,
    version::PlanVersion,
    yaml::{MapEntry, Shape, Value},
};

/// The JSON Schema of a plan's file, for editors. It covers keys and shapes; [`parse`](super::parse) checks the rest.
pub fn schema() -> serde_json::Value {
    let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<PlanDocument>().to_value();
    schema.sort_all_objects();
    schema
}

pub(crate) type Key<T> = Option<Positioned<T>>;
pub(crate) type CommandFile = Either<Argument, List<Argument>>;
pub(crate) type ItemsFile = Either<Reference, List<Either<Text, Verbatim>, MOST_ITEMS>>;
pub(crate) type NeedsFile =
    Either<List<NodeId, MAX_NODES>, Map<PathValue, FileOr<Either<Reference, NeedFile>>, MAX_NODES>>;

keys! {
    /// A graph of steps that Baton runs and seals.
    struct PlanDocument as "Baton plan" {
        /// Selects the defaults. With 2, work that was not done or not tested fails. The default is 1.
        version: Key<PlanVersion>,
        /// The name that lists of runs show. The default is the file's name.
        name: Key<Line>,
        /// The events that start a run, once `baton trigger add` has stored the plan.
        on: Key<OnFile>,
        /// The files that nodes start from: a folder, relative to the plan, or a git revision. The default is none.
        source: Key<Either<Fillable<Line>, SourceFile>>,
        /// Parameters and their default values. null makes one required.
        params: Key<Map<ParamName, Nullable<Text, true>>>,
        /// Values for each node that does not set the key itself, where the key applies to its kind.
        defaults: Key<DefaultsFile>,
        /// The most that all agents of a run may spend together.
        budget: Key<BudgetFile>,
        /// The agents that nodes can name.
        agents: Key<Map<Word, AgentFile>>,
        /// The node whose patch, outputs and handoff a `plan` node takes when it runs this plan.
        result: Key<NodeId>,
        /// The steps, by name.
        nodes: Positioned<Map<NodeId, Boxed<NodeFile>, MAX_NODES>>,
    }

    /// A folder, or a revision of a git repository. Its texts can use params.
    struct SourceFile as "Source" {
        /// A folder, relative to the plan. With `git` or `connector`: a folder of the repository, if not all is wanted.
        path: Key<Fillable<Line>>,
        /// A repository: a URL, or a path relative to the plan.
        git: Key<Fillable<Operand>>,
        /// A connector in a worker's settings, through which that worker fetches the repository.
        connector: Key<Fillable<Word>>,
        /// With a `connector` that has several repositories: which one.
        repo: Key<Fillable<Repository>>,
        /// With `connector`: the pool of workers that fetches. The default is that of the nodes.
        pool: Key<Fillable<Pool>>,
        /// With `git` or `connector`: a branch, tag or commit. The default is the repository's HEAD.
        rev: Key<Fillable<Operand>>,
        /// How many commits deep nodes see the source's ancestors and their tags, or `all`. The default is none.
        history: Key<Depth>,
    }

    /// A bound on the use of models.
    struct BudgetFile as "Budget" {
        /// US dollars.
        usd: Key<MicroUsd>,
        /// Tokens of all kinds together.
        tokens: Key<Tokens>,
    }

    /// One step. It has exactly one of `run`, `agent`, `merge`, `read`, `effect` and `plan`.
    struct NodeFile as "Node" {
        /// A script, or an argument vector that needs no shell.
        run: Key<CommandFile>,
        /// The entry of `agents` that does the work.
        agent: Key<Word>,
        /// Nodes whose trees are merged, in this order, with no model.
        merge: Key<List<NodeId, MAX_NODES>>,
        /// Calls to a connector's read tools, whose replies are sealed as evidence.
        read: Key<ReadFile>,
        /// One write to an outside system, made through a connector.
        effect: Key<EffectFile>,
        /// Another plan's file, relative to this one. The node starts a run of it, and ends as that does.
        plan: Key<FilePath>,
        /// With `plan`: the child's parameters. Templates.
        params: Key<Map<ParamName, Template>>,
        /// With `plan`: what the child names as files.NAME. Each is item.FIELD, a product or a file.
        files: Key<Map<GivenName, FileOr<ChildReference>>>,
        /// The node runs only if this holds. Otherwise it and the nodes after it are skipped.
        when: Key<WhenFile>,
        /// Lets the run succeed, and later nodes go on, though this node fails. The default is false.
        allow_failure: Key<Flag>,
        /// Runs the node once for each item: of a list, or of a file such as NODE.outputs/PATH.
        for_each: Key<FileOr<Either<ItemsFile, EachFile>>>,
        /// How many items may run at once. The default is all.
        max_parallel: Key<MaxParallel>,
        /// How many items, or members of a merge, may fail and be left out before the node fails. The default is 0.
        max_failures: Key<ItemCount>,
        /// With fewer items the node fails. The default is 1, and 0 in version 1.
        min_items: Key<ItemCount>,
        /// Products of other nodes, and files, by the name that each gets below inputs/. A list means `depends_on`.
        needs: Key<NeedsFile>,
        /// Nodes that must be done first.
        depends_on: Key<List<NodeId, MAX_NODES>>,
        /// Start from the tree that this node left, not from the source.
        base: Key<NodeId>,
        /// Paths to seal outside the patch, for other nodes to `restore`.
        keep: Key<List<PathValue>>,
        /// Lets later runs reuse this `run` node's result. The node sees only the listed paths of the tree.
        cache: Key<CacheFile>,
        /// What the agent is for. It fixes the brief, and what the gate asks.
        role: Key<Role>,
        /// What the agent is to do. A template, or a file that holds one.
        prompt: Key<FileOr<Template>>,
        /// Files that the agent should read first.
        consumes: Key<List<ArtifactFile, MAX_REFERENCES>>,
        /// A second agent, which must pass the work, or what a merge's fixer did.
        review: Key<ReviewFile>,
        /// Whether the agent may change nothing. In version 2, the default is false for `implement` and `fix`.
        allow_no_change: Key<Flag>,
        /// When the gate does not close: `ask` a person, the default, or run up to this many more rounds. On
        /// a merge: the agent that mends a conflict or a failed check.
        fix: Key<Nullable<Either<FixRule, MergeFixFile>>>,
        ..settings: SettingsFile
    }

    /// The items of a `for_each`, in the long form.
    struct EachFile as "ForEach" {
        /// A list, a product such as NODE.outputs/PATH, or a file.
        from: Positioned<FileOr<ItemsFile>>,
        /// Makes the items records, and is the field that names each.
        key: Key<Line>,
        /// How the file holds its records. The default comes from its extension.
        format: Key<Format>,
    }

    /// A condition, with exactly one key.
    struct WhenFile as "When" {
        /// This node, or one of its items, is done and has changed a file.
        changed: Key<NodeId>,
        /// NODE.outputs/PATH: that node, or one of its items, left this file or folder.
        exists: Key<OutputPath>,
        /// This node or one of its items failed, or a failure skipped it.
        failed: Key<NodeId>,
        /// This node has ended in any way.
        ended: Key<NodeId>,
    }

    /// Who mends a merge.
    struct MergeFixFile as "MergeFix" {
        /// An entry of `agents`.
        agent: Positioned<Word>,
        /// The most rounds that it gets.
        rounds: Positioned<Count>,
    }

    /// The keys that `defaults` can hold. In a node, null sets the default aside.
    struct DefaultsFile as "Defaults" {
        /// For agent nodes whose gate does not close: `ask` a person, or run up to this many more rounds.
        fix: Key<Nullable<FixRule>>,
        ..settings: SettingsFile
    }

    /// The keys that nodes and `defaults` share.
    struct SettingsFile as "Settings" {
        /// A script or argument vector that runs before the work. Its changes are part of the patch.
        setup: Key<Nullable<CommandFile>>,
        /// Nodes whose kept paths are put into each sandbox of this one.
        restore: Key<Nullable<List<NodeId>>>,
        /// The check that Baton runs on the result tree, in a fresh sandbox.
        verify: Key<Nullable<Either<CommandFile, VerifyFile>>>,
        /// The globs or folders that the node may change; `!` excludes. Templates.
        writes: Key<Nullable<List<Template>>>,
        /// Nodes that share one of these names never overlap, across runs too. Templates.
        locks: Key<Nullable<List<Template>>>,
        /// Further attempts after the node's own failures. The default is 0.
        retries: Key<Nullable<Either<Count, RetriesFile>>>,
        /// The time for setup and work together, such as 90s or 1h30m. The default is 1h.
        timeout: Key<Nullable<Millis>>,
        /// Environment variables, added to the default ones; null removes one. Templates.
        env: Key<Nullable<Map<VariableName, Nullable<Template>>>>,
        /// The container image. It can use params. With none, the node runs on the worker's host, not isolated.
        image: Key<Nullable<Template>>,
        /// The user in the container: NAME or UID, with an optional :GROUP.
        user: Key<Nullable<User>>,
        /// Where the workspace lies in the container, such as /testbed. It can use params.
        workdir: Key<Nullable<Template>>,
        /// Servers that start afresh beside each of the node's sandboxes, at localhost, by name.
        services: Key<Nullable<Map<Word, ServiceFile, MAX_SERVICES>>>,
        /// Whether the workspace has the links `inputs` and `outputs`. The default is false, and true in version 1.
        links: Key<Nullable<Flag>>,
        /// Whether a large workspace is an overlay on files that containers share. The default is true, and false in
        /// version 1.
        overlay: Key<Nullable<Flag>>,
        /// The pool of workers that runs the node. The default is `default`.
        pool: Key<Nullable<Pool>>,
        /// The container's CPUs, such as 2 or 0.5.
        cpus: Key<Nullable<Millicpus>>,
        /// The container's memory, such as 512MiB or 4GiB.
        memory: Key<Nullable<Bytes>>,
        /// Secrets that the worker's operator grants, set as environment variables.
        secrets: Key<Nullable<List<VariableName>>>,
        /// Hosts that the node may reach: NAME or NAME:PORT, where a name may start with `*.`.
        network: Key<Nullable<List<Host>>>,
        /// The most that an agent node may spend over all its attempts, or a `plan` node's child in all.
        budget: Key<Nullable<BudgetFile>>,
    }

    /// A product of another node.
    struct NeedFile as "Need" {
        /// The node.
        from: Positioned<NodeId>,
        /// The product.
        select: Positioned<SelectFile>,
    }

    /// One of a node's products.
    struct SelectFile as "Select" {
        /// Which product it is.
        kind: Positioned<ProductKind>,
        /// For the kind `output`: a file or folder below outputs/.
        path: Key<PathValue>,
    }

    /// Further attempts, and the waits between them.
    struct RetriesFile as "Retries" {
        /// How many.
        count: Positioned<Count>,
        /// The first wait, which doubles with each failure. The default is 1s.
        backoff: Key<Wait>,
        /// The longest wait. The default is 1m, or `backoff` if that is longer.
        max_backoff: Key<Wait>,
    }

    /// A file in the workspace.
    struct ArtifactFile as "Artifact" {
        /// Relative to the workspace.
        path: Positioned<Line>,
        /// A plain git revision.
        rev: Key<Line>,
        /// Why it matters.
        note: Key<Argument>,
    }

    /// A review, run after the check in a fresh sandbox.
    struct ReviewFile as "Review" {
        /// The entry of `agents` that reviews.
        agent: Positioned<Word>,
        /// What to look for. A template, or a file that holds one.
        prompt: Key<FileOr<Template>>,
    }

    /// Reads through a connector.
    struct ReadFile as "Read" {
        /// A connector in the worker's settings. It can use params.
        connector: Positioned<Fillable<Word>>,
        /// The calls, in order, by evidence id.
        calls: Positioned<Map<Word, CallFile>>,
    }

    /// One call of a read tool.
    struct CallFile as "Call" {
        /// The tool's name.
        tool: Positioned<Identifier>,
        /// Its arguments. Each string is a template.
        args: Key<Verbatim>,
    }

}
