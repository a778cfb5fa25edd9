//! The keys of an entry of `agents`. Editors show the comments here, through the JSON Schema.

use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::{
    check_file::AttachedFile,
    decode::{Decode, KeyContext, List, Map, Positioned},
    diagnostic::{DiagnosticSink, Position},
    file::{CommandFile, Key},
    keys::{Field, Keys, describe_keys, described, keys, read_keys},
    limits::MAX_MCP_SERVERS,
    scalar::{AgentKind, Argument, Fillable, Identifier, ServerName, ServerUrl, Turns, VariableName},
    yaml::{MapEntry, Shape, Value},
};

keys! {
    /// An agent program.
    struct AgentFile as "Agent" {
        /// Which program it is.
        kind: Positioned<AgentKind>,
        /// The model. The default is the program's own. It can use params.
        model: Key<Fillable<Identifier>>,
        /// For the kind `command`: the script or argument vector. It finds its mission in the file $BATON_MISSION.
        run: Key<CommandFile>,
        /// How many answers of a model each round may have. An agent that needs more fails.
        max_turns: Key<Turns>,
        /// Further arguments for Claude Code or Codex.
        args: Key<List<Argument>>,
        /// MCP servers for Claude Code or Codex, by name.
        mcp: Key<Map<ServerName, McpServerFile, MAX_MCP_SERVERS>>,
        /// A folder that is laid over the agent's HOME, with files such as .claude/settings.json or .codex/config.toml.
        home: Key<AttachedFile>,
    }

    /// An MCP server, with exactly one of `command` and `url`.
    struct McpServerFile as "McpServer" {
        /// The script or argument vector that starts it in the sandbox.
        command: Key<CommandFile>,
        /// With `command`: variables beside the node's own.
        env: Key<Map<VariableName, Argument>>,
        /// The address of a streamable HTTP server. The node's `network` must list its host.
        url: Key<ServerUrl>,
        /// With `url`: the one of the node's `secrets` that holds a bearer token.
        token: Key<VariableName>,
    }
}
