//! `new_tests`: runs the check on the start tree with only the changed tests, to see which of them fail there.

use baton_proto::{
    Failure, Tree, WorkspaceOutcome,
    plan::{Command, Work, Writes},
};
use baton_trees::git::{Snapshot, Stored};

use super::{
    Checker,
    once::{CheckFiles, CheckRun, Sealing},
};
use crate::{log::AttemptLog, workspace};

impl Checker<'_> {
    /// `None` if the plan asks for no new test, or the work has none that could fail there and pass in the result.
    pub(super) async fn tests_alone(
        &self,
        command: &Command,
        work: &WorkspaceOutcome,
        files: &CheckFiles,
        log: &AttemptLog,
    ) -> Result<Option<CheckRun>, Failure> {
        let Self { machine, context, verify, .. } = *self;
        if verify.new_tests.is_empty() {
            return Ok(None);
        }
        let task = &context.task;
        let tests = Writes::new(&verify.new_tests, task.values()).map_err(workspace::Error::from)?;
        // As in the baseline, the start tree has what `setup` did. A fixer is given the merged changes, which it has not.
        let given = work.given.filter(|_| !matches!(task.node.work, Work::Merge(_)));
        let start_tree = given.map_or(task.manifest.start, |given| given.tree);
        let start = machine.load_tree(task, &start_tree).await?;
        let result = machine.load_tree(task, &files.tree).await?;

        let listing = match start.listing.with_changes(&result.listing, |path| tests.allows(path)) {
            Ok(listing) if listing.id() == start.id() => Err("nothing has changed in those paths".to_owned()),
            Ok(listing) if listing.id() == result.id() => Err("nothing has changed outside those paths".to_owned()),
            listing => listing.map_err(|error| error.to_string()),
        };
        let listing = match listing {
            Ok(listing) => listing,
            Err(why) => {
                context.log.note(format_args!("`new_tests` has nothing to try: {why}"));
                return Ok(None);
            }
        };
        let repo = Snapshot::joint_repo(&start.scratch, [&start, &result])?;
        let pack = repo.pack(&listing, Some(&start.source), Stored::ByBaton, &repo.file("pack")).await?;
        // The pack is not stored, and a sandbox can be given its tree only while it is held.
        let _held = match pack {
            Some(blob) => Some(machine.trees.adopt(blob, &repo.file("pack")).await?),
            None => None,
        };
        let mut files = files.clone();
        files.tree = Tree { id: listing.id(), pack };
        context.log.note("verify, on the start tree with only the changes in `new_tests`");
        self.once(command, &files, log, Sealing::Nothing).await.map(Some)
    }
}
