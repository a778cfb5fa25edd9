//! What the simulated workers can do. Whether one can run a node is worked out here, and not by asking the engine.

use baton_proto::{abilities::Abilities, plan::Node};

use super::Dice;

/// Some workers have the first secret, and none has the second.
pub const SECRETS: [&str; 2] = ["KEY", "UNKNOWN"];

#[derive(Debug, Clone, Copy)]
pub struct Equipment {
    /// A worker of the release that declared nothing does not.
    pub declares: bool,
    has_engine: bool,
    has_secret: bool,
}

impl Equipment {
    pub fn random(dice: &mut Dice) -> Self {
        Self { declares: !dice.one_in(5), has_engine: !dice.one_in(3), has_secret: !dice.one_in(3) }
    }

    pub fn can_run(self, node: &Node) -> bool {
        let has = |secret: &String| self.has_secret && secret == SECRETS[0];
        (self.has_engine || node.image.is_none()) && node.secrets.iter().all(has)
    }

    pub fn declaration(self) -> Option<Abilities> {
        self.declares.then(|| Abilities {
            engine: self.has_engine,
            host_commands: true,
            host_agents: true,
            secrets: self.has_secret.then(|| SECRETS[0].to_owned()).into_iter().collect(),
            connectors: ["c".into()].into(),
            writes: [("c".into(), vec!["*".into()])].into(),
            models: ["openai".into()].into(),
            ..Abilities::none()
        })
    }
}
