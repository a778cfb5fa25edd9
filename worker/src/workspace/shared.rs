//! The files of a layer, and how a workspace is made from them: by changing only what its own trees have otherwise.

use std::{path::PathBuf, sync::Arc};

use baton_proto::Task;
use baton_trees::git::{Listing, TreeEntry, Trees, path};

use super::{
    CopySearch, Error, ImageCopies, StartFiles, Workspace,
    dates::Dates,
    dot_git,
    kept::Restored,
    roots::Roots,
    stage::Reuse,
    tree_files::{self, Identity},
};
use crate::sandbox::{Area, Layer, NewLayer, Sandbox};

/// A workspace that was staged into a layer, but for the small files of `.git`, which each sandbox gets anew.
#[derive(Debug)]
pub struct SharedFiles {
    pub(super) layer: Layer,
    /// What the image had before any file was put.
    pub project_copy: CopySearch,
    start: Arc<Listing>,
    tree: Arc<Listing>,
    /// One for each file of `tree`.
    identities: Vec<Identity>,
    packs: Vec<PathBuf>,
    pub(super) dates: Dates,
    restored: Restored,
    /// Whether the node's own kept paths are among those.
    pub(super) has_kept: bool,
    from_image: Roots,
    warnings: Vec<String>,
}

impl SharedFiles {
    /// Stages `content` as for `task`, while the keeper starts.
    #[tracing::instrument(name = "layer.fill", skip_all, fields(tree = %content.tree.id))]
    pub(super) async fn fill(
        trees: &Trees,
        copies: &ImageCopies,
        new: impl Future<Output = Result<NewLayer, Error>>,
        task: &Task,
        content: StartFiles<'_>,
    ) -> Result<Self, Error> {
        let (new, _cached) =
            tokio::try_join!(new, Box::pin(async { Ok(trees.load(&task.source, &content.tree).await?) }))?;
        let keeper = &new.keeper;
        let mut workspace = Box::pin(Workspace::load(trees, task, content, Dates::of(keeper, None))).await?;
        let project_copy = copies.search(trees, task, keeper).await?;
        if keeper.has_workdir() {
            Box::pin(workspace.clear_workdir(keeper)).await?;
        }
        let restore = Box::pin(workspace.restore(keeper, &task.manifest.restore, content.kept));
        let put_tree = Box::pin(workspace.with_mended_cache(workspace.put_tree(keeper, Reuse::Unlikely)));
        let (restored, identities) = match workspace.from_image.is_empty() {
            true => tokio::try_join!(restore, put_tree)?,
            // Restoring a path removes what the image had there, and would take the tree's files with it.
            false => (restore.await?, put_tree.await?),
        };
        Ok(Self {
            layer: new.finish().await?,
            project_copy,
            packs: dot_git::pack_files(&workspace),
            start: workspace.start.1.listing,
            tree: workspace.staged.1.listing,
            identities,
            dates: workspace.dates,
            restored,
            has_kept: content.kept.is_some(),
            from_image: workspace.from_image,
            warnings: workspace.warnings,
        })
    }

    /// Whether the layer has just the restored paths and the files of the image that these trees would be given, so
    /// that changing its tree gives their workspace. The tree wins over both, and decides which files of the image stay.
    pub(super) fn suits(&self, task: &Task, start: &Listing, tree: &Listing, has_own_kept: bool) -> bool {
        let mut keep = task.node.keep.iter().map(|root| root.as_str().as_bytes());
        if has_own_kept && keep.any(|root| self.has_other_files_at(root)) {
            return false;
        }
        [(&*self.start, start), (&*self.tree, tree)].into_iter().all(|(ours, theirs)| {
            let matters = |at: &Vec<u8>| {
                let is_rule = task.node.workdir.is_some() && path::names(at).next_back() == Some(b".gitignore");
                let is_link = !task.node.no_links && matches!(path::names(at).next(), Some(b"inputs" | b"outputs"));
                let comes_or_goes = || ours.get(at).is_none() || theirs.get(at).is_none();
                is_rule || ((is_link || self.has_other_files_at(at)) && comes_or_goes())
            };
            ours.id() == theirs.id() || !ours.differences(theirs).iter().any(matters)
        })
    }

    /// Whether a restored path or a file of the image may lie at, above or below `at`.
    fn has_other_files_at(&self, at: &[u8]) -> bool {
        self.restored.roots.overlaps(at) || self.from_image.overlaps(at)
    }
}

impl Workspace {
    /// Removes the layer's files that the tree lacks, with the folders that only they needed.
    pub(super) async fn clear_layer(&mut self, sandbox: &Sandbox, shared: &Arc<SharedFiles>) -> Result<(), Error> {
        self.from_image = shared.from_image.clone();
        self.warnings.extend(shared.warnings.iter().cloned());
        self.note_restored(&shared.restored);
        self._shared = Some(Arc::clone(shared));
        let tree = &self.staged.1.listing;
        if tree.id() == shared.tree.id() {
            return Ok(());
        }
        let differing = shared.tree.differences(tree);
        let is_needless = |folder: &&[u8]| tree.below(folder).is_empty() && !shared.has_other_files_at(folder);
        let gone = differing.iter().filter(|at| tree.get(at).is_none());
        let mut gone: Vec<&[u8]> = gone.map(|at| path::folders(at).find(is_needless).unwrap_or(at)).collect();
        gone.dedup();
        let mut put = sandbox.put(Area::Workspace)?;
        for at in gone {
            put.remove(at).await?;
        }
        Ok(put.finish().await?)
    }

    /// Puts the files that the layer lacks or has otherwise, and makes git's packs and index fit.
    pub(super) async fn put_over_layer(&self, sandbox: &Sandbox, shared: &SharedFiles) -> Result<(), Error> {
        let tree = &self.staged.1;
        let files = async {
            if tree.id() == shared.tree.id() {
                return Ok(());
            }
            let mut in_layer = shared.tree.files().iter().zip(&shared.identities).peekable();
            let known = |file: &TreeEntry| {
                while in_layer.next_if(|(ours, _)| ours.path < file.path).is_some() {}
                in_layer.next_if(|(ours, _)| *ours == file).map(|(_, identity)| *identity)
            };
            let known: Vec<_> = tree.listing.files().iter().map(known).collect();
            let lacking = tree.listing.files().iter().zip(&known).filter(|(_, known)| known.is_none());
            let lacking: Vec<_> = lacking.map(|(file, _)| file.clone()).collect();
            let mut new = tree_files::put(&self.trees, sandbox, tree, &lacking, None).await?.into_iter();
            let identities: Vec<_> = known.into_iter().filter_map(|known| known.or_else(|| new.next())).collect();
            dot_git::put_index(sandbox, self, &identities).await
        };
        tokio::try_join!(files, dot_git::put_packs(sandbox, self, &shared.packs)).map(drop)
    }
}
