//! The keys of `services` and `cache`.

use baton_proto::plan::Template;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::{
    decode::{Decode, KeyContext, List, Map, Positioned},
    diagnostic::{DiagnosticSink, Position},
    file::{CommandFile, Key},
    keys::{Field, Keys, describe_keys, described, keys, read_keys},
    scalar::{Millis, PathValue, VariableName},
    yaml::{MapEntry, Shape, Value},
};

keys! {
    /// A server in a container of its own, which shares the sandbox's localhost and has no other network.
    struct ServiceFile as "Service" {
        /// The container image. It can use params.
        image: Positioned<Template>,
        /// Its environment variables. Templates.
        env: Key<Map<VariableName, Template>>,
        /// A script or argument vector in place of the image's command.
        run: Key<CommandFile>,
        /// A script or argument vector that succeeds, in the service's container, once the service can be used.
        ready: Key<CommandFile>,
    }

    /// When a later run may reuse the node's result.
    struct CacheFile as "Cache" {
        /// The files and folders of the tree that the node sees. A change to one runs the node again.
        paths: Positioned<List<PathValue>>,
        /// How long a result may be reused, such as 7d. The default is for as long as it is stored.
        r#for: Key<Millis>,
    }
}
