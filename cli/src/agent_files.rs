//! Reads the files that configure a plan's agents: prompts, the settings in a `home`, and the project's MCP servers.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read},
    path::Path,
};

use baton_plan::{Diagnostic, Options, PlanSource, SourceSpec};
use baton_proto::{
    Blob,
    plan::wiring::{LONGEST_SETTINGS, PROJECT_MCP_FILES},
};

use crate::{attachments::SealError, error::Result, plan_file::PlanFile};

impl PlanFile {
    /// `plan` and `options` are those that the plan was read with.
    pub fn read_agent_files(&mut self, plan: &[u8], options: Options) -> Result<()> {
        if let Some(wanted) = self.parsed.texts(&self.attached.files) {
            let mut texts = BTreeMap::new();
            for file in self.attached.local.iter().filter(|file| wanted.contains(&file.blob)) {
                let content = match read_up_to(&file.path, file.blob.size) {
                    Ok(content) if Blob::of(&content) == file.blob => Ok(content),
                    Ok(_) => Err(SealError::Changed(file.path.clone())),
                    Err(cause) => Err(SealError::Unreadable(file.path.clone(), cause)),
                };
                texts.insert(file.blob, content.map_err(|why| self.refuse([(file.at, why.to_string())]))?);
            }
            let options = Options { files: Some(self.attached.files.clone()), texts: Some(texts), ..options };
            self.parsed = baton_plan::parse(plan, &options).map_err(|faults| self.refusal(faults.0))?;
        }
        let warnings = self.unused_mcp();
        self.parsed.warnings.extend(warnings);
        Ok(())
    }

    /// The worker warns too, in the node's log, and does so for every kind of source.
    fn unused_mcp(&self) -> Vec<Diagnostic> {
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
            warnings.extend(messages.map(|message| Diagnostic {
                line: at.line as usize,
                column: at.column as usize,
                message,
                hint: Some("name those that it needs in its `mcp`".into()),
            }));
        }
        warnings
    }
}

fn read_up_to(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    fs::File::open(path)?.take(limit + 1).read_to_end(&mut content)?;
    Ok(content)
}
