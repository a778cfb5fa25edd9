//! Warns of a project's MCP servers that a plan's agents do not get.

use std::collections::BTreeMap;

use baton_plan::{Diagnostic, PlanSource, SourceSpec};
use baton_proto::plan::wiring::{LONGEST_SETTINGS, PROJECT_MCP_FILES};

use crate::{attachments::read_up_to, plan_file::PlanFile};

impl PlanFile {
    /// The worker warns too, in the node's log, and does so for every kind of source.
    pub fn unused_mcp(&self) -> Vec<Diagnostic> {
        let Some(PlanSource { spec: SourceSpec::Folder(folder), at, .. }) = &self.parsed.source else {
            return Vec::new();
        };
        let works = self.parsed.plan.nodes.values().filter_map(|node| node.agent());
        let agents: BTreeMap<_, _> = works.map(|work| (&work.agent.name, &work.agent)).collect();
        let mut warnings = Vec::new();
        for name in PROJECT_MCP_FILES {
            let path = self.folder().join(folder).join(name);
            if !path.is_file() {
                continue;
            }
            let content = read_up_to(&path, LONGEST_SETTINGS).ok();
            let messages = agents.values().filter_map(|agent| agent.unused_mcp(name, content.as_deref()));
            let hint = "name those that it needs in its `mcp`";
            warnings.extend(messages.map(|message| at.diagnostic(&message, Some(hint))));
        }
        warnings
    }
}
