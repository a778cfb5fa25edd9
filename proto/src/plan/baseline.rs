//! The node that runs another's check on its start tree.
//!
//! A baseline is a node of the resolved plan, so it has attempts, a seal and reuse as any other has. It holds all that
//! can decide the check's result, and so two nodes share one exactly if they give equal ones.

use std::sync::Arc;

use super::{Command, ForEach, Node, Template, Verify, Work};

const ITEM_VARIABLE: &str = "BATON_ITEM";

impl Node {
    /// The baseline that this node's check wants. It has a `for_each` only if the check depends on the item.
    pub fn baseline(&self) -> Option<Node> {
        let verify = self.verify.as_ref().filter(|verify| verify.wants_baseline() && self.work != Work::Baseline)?;
        let mut needs = verify.needs.clone();
        needs.retain(|_, input| !input.is_own());
        let verify = Verify { report: verify.report.clone(), needs, hidden: verify.hidden, ..verify.plain() };
        let for_each = self.for_each.as_deref().filter(|_| self.check_uses_item()).map(|each| {
            // The node itself answers for the items that fail, and for their number.
            Arc::new(ForEach { max_failures: u32::MAX, min_items: 0, require_done: false, ..each.clone() })
        });
        let mut baseline = Node {
            for_each,
            when: self.when.clone(),
            allow_failure: self.allow_failure,
            needs: self.needs.clone(),
            files: self.files.clone(),
            depends_on: self.depends_on.clone(),
            base: self.base.clone(),
            restore: self.restore.clone(),
            locks: self.locks.clone(),
            env: self.env.clone(),
            image: self.image.clone(),
            user: self.user.clone(),
            workdir: self.workdir.clone(),
            services: self.services.clone(),
            no_links: self.no_links,
            image_home: self.image_home,
            refuse_image_copy: self.refuse_image_copy,
            overlay: self.overlay,
            pool: self.pool.clone(),
            millicpus: self.millicpus,
            memory_bytes: self.memory_bytes,
            verify: Some(verify),
            ..Node::new(Work::Baseline)
        };
        if self.setup.is_some() {
            baseline.setup.clone_from(&self.setup);
            baseline.setup_lives = self.setup_lives;
            baseline.keep.clone_from(&self.keep);
            baseline.secrets.clone_from(&self.secrets);
            baseline.network.clone_from(&self.network);
            baseline.retries = self.retries;
            baseline.timeout_ms = self.timeout_ms;
        }
        Some(baseline)
    }

    /// Whether the check, or what prepares it, names the item.
    pub fn check_uses_item(&self) -> bool {
        let Some(verify) = &self.verify else { return false };
        let in_template = |template: &Template| template.has_item() || names_variable(&template.0, ITEM_VARIABLE);
        let of_services = self.services.values().flat_map(|service| service.env.values());
        self.setup.iter().chain(&verify.run).any(|command| command.names(ITEM_VARIABLE))
            || self.setup_reads_record()
            || self.check_reads_record()
            || self.env.values().chain(&self.locks).chain(&verify.report).chain(of_services).any(in_template)
    }
}

impl Command {
    /// Whether the name of this environment variable stands in the command as a whole word.
    pub fn names(&self, variable: &str) -> bool {
        match self {
            Self::Script(script) => names_variable(script, variable),
            Self::Argv(words) => words.iter().any(|word| names_variable(word, variable)),
        }
    }
}

pub(crate) fn names_variable(text: &str, variable: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(|word| word == variable)
}
