//! Finds the fetches, reads and effects that no worker could do, before a run has spent anything.

use baton_proto::{
    NodeId, Pool, RunId, Version,
    abilities::{Abilities, Requirement, requirements, write_requirement},
    plan::Values,
};

use crate::{
    diagnostic::{Diagnostic, DiagnosticSink, Diagnostics, Position},
    resolve::ParsedPlan,
};

/// A node that uses a connector.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ConnectorUse {
    pub node: NodeId,
    pub at: Position,
    /// Where its branch or target stands, unless it has none, or that waits for a parameter.
    pub target_at: Option<Position>,
}

impl ParsedPlan {
    pub fn uses_connectors(&self) -> bool {
        !self.connector_uses.is_empty() || !self.children.with_connectors.is_empty()
    }

    /// Holds the plan against what the workers of each pool declare, and says nothing of a pool for which `declared`
    /// gives none. A run of version 1 must start all the same, so there the findings are warnings.
    pub fn preflight<'a>(
        &self,
        run: &RunId,
        declared: impl Fn(&Pool) -> Vec<&'a Abilities>,
    ) -> Result<Vec<Diagnostic>, Diagnostics> {
        self.preflight_family(run, &declared)
    }

    fn preflight_family<'a>(
        &self,
        run: &RunId,
        declared: &impl Fn(&Pool) -> Vec<&'a Abilities>,
    ) -> Result<Vec<Diagnostic>, Diagnostics> {
        let values = Values { version: Version::CURRENT, run, params: &self.plan.params, item: None, fields: None };
        let mut report = DiagnosticSink::default();
        for ConnectorUse { node: name, at, target_at } in &self.connector_uses {
            let node = &self.plan.nodes[name];
            // The name of a repository is empty while it waits for a parameter.
            let is_known =
                |it: &Requirement| !matches!(it, Requirement::Repo { repo: Some(repo), .. } if repo.is_empty());
            let connector = requirements(node, None).into_iter().filter(is_known).map(|requirement| (requirement, *at));
            let mut able = declared(&node.pool);
            for (requirement, at) in connector.chain(write_requirement(node, values).zip(*target_at)) {
                let Some(&first) = able.first() else { break };
                able.retain(|abilities| abilities.meets(&requirement));
                if able.is_empty() {
                    let message = format!("no worker of the pool {} can run `{name}`", node.pool);
                    let why = advice(first, &requirement);
                    if self.version.has_gates() {
                        report.hinted(at, message, why)
                    } else {
                        report.warn(at, message, why)
                    }
                }
            }
        }
        for (path, child) in &self.children.with_connectors {
            report.include(path, child.preflight_family(run, declared));
        }
        report.finish(Some(())).map(|((), warnings)| warnings)
    }
}

fn advice(abilities: &Abilities, requirement: &Requirement) -> String {
    match requirement {
        Requirement::Connector(name) if abilities.fault(requirement).is_none() => {
            format!("there is no connector {name:?}: check the name, or add [connectors.{name}] to the settings")
        }
        _ => abilities.refusal(requirement).message,
    }
}
