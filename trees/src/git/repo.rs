//! A bare scratch repository that borrows packs, takes new objects and makes packs.

use std::{
    collections::HashSet,
    fs,
    io::Write as _,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use baton_proto::{Blob, Hasher, TreeId};
use tempfile::TempDir;

use super::{Error, Git, Listing, ObjectId, object};

/// These attributes outrank every `.gitattributes`. No filter can run either, as none is ever configured.
const ATTRIBUTES: &str =
    "* -text -ident !eol !working-tree-encoding !diff !merge !conflict-marker-size !whitespace !delta\n";

pub struct Repo {
    folder: TempDir,
}

impl Repo {
    /// Makes the repository in a new folder in `parent`, without starting git. `borrowed` are object folders.
    pub fn new<'a>(parent: &Path, borrowed: impl IntoIterator<Item = &'a Path>) -> Result<Self, Error> {
        let make = || {
            let folder = scratch(parent, "baton-git-")?;
            let root = folder.path();
            for name in ["refs", "info", "objects", "objects/info", "objects/pack"] {
                fs::create_dir(root.join(name))?;
            }
            fs::write(root.join("HEAD"), "ref: refs/heads/none\n")?;
            fs::write(root.join("info/attributes"), ATTRIBUTES)?;
            let mut alternates = Vec::new();
            for objects in borrowed {
                alternates.extend_from_slice(objects.as_os_str().as_bytes());
                alternates.push(b'\n');
            }
            fs::write(root.join("objects/info/alternates"), alternates)?;
            Ok(Self { folder })
        };
        make().map_err(Error::io(format_args!("make a scratch folder in {}", parent.display())))
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    /// The path for a file that is removed with the repository.
    pub fn file(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn git(&self, verb: &'static str) -> Git {
        // Without an explicit work tree, git would take its current folder for one.
        Git::new(self.root(), verb).env("GIT_IMPLICIT_WORK_TREE", "0")
    }

    /// Stores the tree objects of `listing`, whose files are already here, and writes to `into` a pack of all of its
    /// objects that `known` lacks. None, and no file, if there are none. The same objects give the same bytes.
    pub async fn pack(
        &self,
        listing: &Listing,
        known: Option<&Listing>,
        stored: Stored,
        into: &Path,
    ) -> Result<Option<Blob>, Error> {
        self.pack_with(listing, known, &[], stored, into).await
    }

    /// Like [`Self::pack`], with `more` objects that are here.
    pub(crate) async fn pack_with(
        &self,
        listing: &Listing,
        known: Option<&Listing>,
        more: &[ObjectId],
        stored: Stored,
        into: &Path,
    ) -> Result<Option<Blob>, Error> {
        let mut seen = HashSet::new();
        let mut wanted = Vec::new();
        let mut want = |id: ObjectId| {
            !known.is_some_and(|known| known.holds(id)) && seen.insert(id) && writeln!(wanted, "{id}").is_ok()
        };
        listing.trees(|id, body| if want(id) { self.store("tree", body).map(drop) } else { Ok(()) })?;
        for id in listing.files().iter().map(|file| file.id).chain(more.iter().copied()) {
            want(id);
        }
        if wanted.is_empty() {
            return Ok(None);
        }
        let mut git = self.git("pack-objects").args(["--stdout", "-q", "--window=0", "--no-reuse-delta"]);
        if stored == Stored::ByOthers {
            git = git.arg("--no-reuse-object");
        }
        let mut git = git.input(wanted).spawn()?;
        let failed = || Error::io(format!("write {}", into.display()));
        let mut file = fs::File::create(into).map_err(failed())?;
        let mut hasher = Hasher::default();
        loop {
            let bytes = git.peek().await?;
            if bytes.is_empty() {
                return git.finish().await.map(|()| Some(hasher.finish()));
            }
            hasher.update(bytes);
            file.write_all(bytes).map_err(failed())?;
            let count = bytes.len();
            git.consume(count);
        }
    }

    /// Those of `ids` that are here.
    pub async fn holding(&self, ids: &[ObjectId]) -> Result<HashSet<ObjectId>, Error> {
        let asked: String = ids.iter().map(|id| format!("{id}\n")).collect();
        // Git adds a word to the id of an object that it lacks.
        let answer = self.git("cat-file").arg("--batch-check=%(objectname)").input(asked.into_bytes()).output().await?;
        Ok(answer.split(|&byte| byte == b'\n').filter_map(ObjectId::parse).collect())
    }

    /// Stores those tree objects of `listing` that `stored` does not have.
    pub(crate) fn store_trees(&self, listing: &Listing, stored: &Listing) -> Result<TreeId, Error> {
        listing.trees(|id, body| if stored.holds(id) { Ok(()) } else { self.store("tree", body).map(drop) })?;
        Ok(listing.id())
    }

    /// Gives `paths` this attribute, such as `diff`, in place of any that an earlier call gave.
    pub fn set_attribute(&self, attribute: &str, paths: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<(), Error> {
        self.set_attributes(paths.into_iter().map(|path| (path, attribute)))
    }

    /// The same with an attribute for each path.
    pub(super) fn set_attributes<'a>(
        &self,
        paths: impl IntoIterator<Item = (impl AsRef<[u8]>, &'a str)>,
    ) -> Result<(), Error> {
        let lines: String =
            paths.into_iter().map(|(path, attribute)| attribute_line(path.as_ref(), attribute)).collect();
        fs::write(self.file("info/attributes"), ATTRIBUTES.to_owned() + &lines)
            .map_err(Error::io("write git's attributes"))
    }

    pub(crate) fn store(&self, kind: &str, body: &[u8]) -> Result<ObjectId, Error> {
        let id = ObjectId::of(kind, body);
        let file = self.file("objects").join(id.loose_path());
        if file.exists() {
            return Ok(id);
        }
        let folder = file.parent().map_or(Ok(()), fs::create_dir_all);
        folder.and_then(|()| fs::write(&file, object::loose(kind, body))).map_err(Error::io("store an object"))?;
        Ok(id)
    }
}

/// The line of an attributes file that matches `path` alone.
pub fn attribute_line(path: &[u8], attributes: &str) -> String {
    // The pattern is a glob inside C's quotes, and each of the two has its own escapes.
    let escaped = |&byte: &u8| match byte {
        b'/' | b'.' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).to_string(),
        _ => format!("\\\\\\{byte:03o}"),
    };
    format!("\"/{}\" {attributes}\n", path.iter().map(escaped).collect::<String>())
}

/// Who compressed the objects that go into a pack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stored {
    /// Baton did, so the objects can be copied as they are.
    ByBaton,
    ByOthers,
}

/// A new folder that only this user can enter, with an absolute path.
pub(super) fn scratch(parent: &Path, prefix: &str) -> std::io::Result<TempDir> {
    use std::os::unix::fs::PermissionsExt;
    let private = fs::Permissions::from_mode(0o700);
    tempfile::Builder::new().prefix(prefix).permissions(private).tempdir_in(std::path::absolute(parent)?)
}
