//! A scratch work tree in which git reads attributes and converts files.
//!
//! Only regular files are written in it, and git is given no filter or driver, so no attribute can start a program.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use baton_proto::{AutoCrlf, Blob, Checkout, Hasher};

use crate::git::{ContentReader, Error, FileMode, Git, Importer, ObjectId, Repo, TreeEntry, path};

pub(crate) const ATTRIBUTES: &[u8] = b".gitattributes";

/// Whether the file is one of rules with this name. Git follows no link to such a file.
pub(crate) fn is_named(file: &TreeEntry, name: &[u8]) -> bool {
    file.mode != FileMode::Link && path::names(&file.path).next_back() == Some(name)
}

/// What git does to a path's content between the work tree and the commit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Conversion {
    pub filter: Filter,
    /// The attributes of git's own conversions. Absent if none of them can change a byte.
    pub built_in: Option<Vec<u8>>,
    /// Whether those can change a byte on the way out of the commit too.
    pub on_checkout: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Filter {
    None,
    Lfs,
    /// The submitter's git runs a program for it.
    Program,
    /// It has a name and no program, so git passes over it.
    Missing,
}

/// All paths that the methods take are from the source's folder, and come from a [`crate::git::Listing`].
pub(crate) struct WorkTree<'a> {
    /// It has the content of all files, and takes the new objects.
    repo: &'a Repo,
    checkout: &'a Checkout,
    /// It has the index, the submitter's attributes and the work tree.
    own: Repo,
}

impl<'a> WorkTree<'a> {
    /// `outer` are the files of rules above the source's folder, by paths from the root. `inner` are those in it.
    pub async fn new(
        repo: &'a Repo,
        checkout: &'a Checkout,
        outer: &[TreeEntry],
        inner: &[&TreeEntry],
    ) -> Result<Self, Error> {
        let tree = Self { repo, checkout, own: Repo::new(repo.root(), [])? };
        fs::write(tree.own.file("info/attributes"), &checkout.repository_attributes)
            .and_then(|()| fs::write(tree.own.file("user-attributes"), &checkout.user_attributes))
            .and_then(|()| fs::create_dir_all(tree.folder()))
            .map_err(Error::io("make a scratch work tree"))?;
        tree.write(&tree.root(), &Vec::from_iter(outer)).await?;
        tree.write(&tree.folder(), inner).await?;
        Ok(tree)
    }

    fn root(&self) -> PathBuf {
        self.own.file("work")
    }

    fn folder(&self) -> PathBuf {
        self.root().join(path::native(self.checkout.prefix()))
    }

    fn git(&self, verb: &'static str) -> Git {
        let autocrlf = match self.checkout.autocrlf {
            None => "false",
            Some(AutoCrlf::True) => "true",
            Some(AutoCrlf::Input) => "input",
        };
        (self.own.git(verb).work_tree(&self.root()))
            .env("GIT_OBJECT_DIRECTORY", self.repo.file("objects"))
            .env("GIT_FLUSH", "0")
            .setting("core.attributesFile", self.own.file("user-attributes"))
            .setting("core.autocrlf", autocrlf)
            .setting("core.eol", if self.checkout.crlf { "crlf" } else { "lf" })
            .setting("core.safecrlf", "false")
    }

    fn rooted(&self, at: &[u8]) -> Vec<u8> {
        path::join(self.checkout.prefix(), at)
    }

    /// The leading `./` keeps a name that starts with a colon from being read as a pathspec's magic.
    fn path_list(&self, paths: &[&[u8]]) -> Vec<u8> {
        paths.iter().flat_map(|at| [b"./", &self.rooted(at)[..], b"\0"].concat()).collect()
    }

    async fn write(&self, folder: &Path, files: &[&TreeEntry]) -> Result<(), Error> {
        let places = files.iter().map(|file| (*file, folder.join(path::native(&file.path))));
        export_files(self.repo, places.collect()).await
    }

    /// For each path, what `read` makes of the values of the attributes `names`.
    pub async fn attributes<const N: usize, T>(
        &self,
        names: [&str; N],
        paths: &[&[u8]],
        read: impl Fn([&[u8]; N]) -> T,
    ) -> Result<Vec<T>, Error> {
        let mut found = Vec::with_capacity(paths.len());
        if paths.is_empty() {
            return Ok(found);
        }
        let mut git =
            self.git("check-attr").args(["-z", "--stdin"]).args(names).input(self.path_list(paths)).spawn()?;
        let mut values = [const { Vec::new() }; N];
        for _ in paths {
            for value in &mut values {
                // The path and the attribute's name come before each value.
                for _ in 0..3 {
                    if !git.record(0, value).await? {
                        git.finish().await?;
                        return Err(Error::unreadable("check-attr"));
                    }
                }
            }
            found.push(read(values.each_ref().map(Vec::as_slice)));
        }
        git.finish().await.map(|()| found)
    }

    pub async fn conversions(&self, files: &[&TreeEntry]) -> Result<Vec<Conversion>, Error> {
        let is_on = |value: &[u8]| !matches!(value, b"unspecified" | b"unset");
        let conversion = |values: [&[u8]; 6]| {
            let [filter, text, crlf, eol, ident, encoding] = values;
            let filter = match filter {
                b"unspecified" | b"unset" | b"set" => Filter::None,
                b"lfs" => Filter::Lfs,
                name if self.checkout.filters.contains(&*String::from_utf8_lossy(name)) => Filter::Program,
                _ => Filter::Missing,
            };
            let has_line_ends =
                text != b"unset" && (self.checkout.autocrlf.is_some() || [text, crlf, eol].map(is_on).contains(&true));
            let converts = has_line_ends || is_on(ident) || is_on(encoding);
            let prefers_crlf = self.checkout.autocrlf.map_or(self.checkout.crlf, |it| it == AutoCrlf::True);
            let writes_crlf = has_line_ends && (eol == b"crlf" || (eol != b"lf" && prefers_crlf));
            let on_checkout = writes_crlf || is_on(ident) || is_on(encoding);
            Conversion { filter, built_in: converts.then(|| values[1..].join(&b' ')), on_checkout }
        };
        let paths: Vec<&[u8]> = files.iter().map(|file| &*file.path).collect();
        self.attributes(["filter", "text", "crlf", "eol", "ident", "working-tree-encoding"], &paths, conversion).await
    }

    /// Those of `paths` that are ignored only with the rules from above the source's folder, or the submitter's own.
    pub async fn ignored_from_above(&self, paths: &[&[u8]]) -> Result<HashSet<Vec<u8>>, Error> {
        let rooted: Vec<_> = paths.iter().map(|at| self.rooted(at)).collect();
        let by_inner = self.own.ignored(&self.folder(), paths.iter().copied()).await?;
        fs::write(self.own.file("info/exclude"), &self.checkout.excludes)
            .map_err(Error::io("copy the ignore rules"))?;
        let by_all = self.own.ignored(&self.root(), rooted.iter().map(Vec::as_slice)).await?;
        let ignored =
            paths.iter().zip(&rooted).filter(|(at, rooted)| by_all.contains(*rooted) && !by_inner.contains(**at));
        Ok(ignored.map(|(at, _)| at.to_vec()).collect())
    }

    /// Makes an index that holds only these files.
    async fn set_index(&self, files: &[(&[u8], ObjectId)]) -> Result<(), Error> {
        match fs::remove_file(self.own.file("index")) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(Error::io("empty an index")(cause)),
            _ => {}
        }
        let line =
            |(at, id): &(&[u8], ObjectId)| [format!("100644 {id}\t").as_bytes(), &self.rooted(at), b"\0"].concat();
        let lines = files.iter().flat_map(line).collect();
        self.git("update-index").args(["-z", "--index-info"]).input(lines).output().await.map(drop)
    }

    /// What `git add` stores for each file, with no filter. Each comes with what the index has at its path, as
    /// `text=auto` leaves a file alone that was committed with CRLF.
    pub async fn add(&self, files: &[(&TreeEntry, Option<ObjectId>)]) -> Result<Vec<ObjectId>, Error> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        self.write(&self.folder(), &files.iter().map(|(file, _)| *file).collect::<Vec<_>>()).await?;
        self.set_index(&files.iter().filter_map(|(file, id)| Some((&*file.path, (*id)?))).collect::<Vec<_>>()).await?;
        let paths: Vec<&[u8]> = files.iter().map(|(file, _)| &*file.path).collect();
        self.git("update-index").args(["--add", "-z", "--stdin"]).input(self.path_list(&paths)).output().await?;
        let listed = self.git("ls-files").args(["-z", "--stage"]).output().await?;
        // Each record is `MODE ID STAGE<tab>PATH`.
        let ids: HashMap<&[u8], ObjectId> = (listed.split(|&byte| byte == 0))
            .filter_map(|record| Some((record.get(50..)?, ObjectId::parse(&record[7..47])?)))
            .collect();
        paths
            .iter()
            .map(|at| ids.get(&self.rooted(at)[..]).copied().ok_or_else(|| Error::unreadable("ls-files")))
            .collect()
    }

    /// The id and size of what `git checkout` writes for each stored file, with no filter.
    pub async fn check_out(&self, files: &[(&[u8], ObjectId)]) -> Result<Vec<(ObjectId, u64)>, Error> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        self.set_index(files).await?;
        self.git("checkout-index").args(["--all", "--force", "--prefix=../out/"]).output().await?;
        let written = files.iter().map(|(at, _)| self.own.file("out").join(path::native(&self.rooted(at))));
        let imported = import_files(self.repo, written.collect()).await?;
        Ok(imported.into_iter().map(|(id, content)| (id, content.size)).collect())
    }
}

/// Writes each file's content to its place, as a regular file.
pub(super) async fn export_files(repo: &Repo, files: Vec<(&TreeEntry, PathBuf)>) -> Result<(), Error> {
    if files.is_empty() {
        return Ok(());
    }
    let mut contents = ContentReader::start(repo, files.iter().map(|(file, _)| *file))?;
    for (file, place) in files {
        let failed = |cause| Error::io(format_args!("write a scratch copy of {}", path::show(&file.path)))(cause);
        place.parent().map_or(Ok(()), fs::create_dir_all).map_err(failed)?;
        let mut out = File::create(&place).map_err(failed)?;
        contents.next(file).await?;
        while let Some(bytes) = contents.chunk().await? {
            out.write_all(bytes).map_err(failed)?;
        }
    }
    contents.finish().await
}

/// Stores the content of regular files, and gives both of the names of each.
pub(crate) async fn import_files(repo: &Repo, files: Vec<PathBuf>) -> Result<Vec<(ObjectId, Blob)>, Error> {
    let mut importer = Importer::start(repo)?;
    let mut contents = Vec::new();
    let mut buffer = vec![0; 128 * 1024];
    for place in files {
        let failed = |cause| Error::io(format_args!("read {}", place.display()))(cause);
        let mut file = File::open(&place).map_err(failed)?;
        importer.begin(file.metadata().map_err(failed)?.len()).await?;
        let mut hasher = Hasher::default();
        while let count @ 1.. = file.read(&mut buffer).map_err(failed)? {
            hasher.update(&buffer[..count]);
            importer.write(&buffer[..count]).await?;
        }
        contents.push(hasher.finish());
    }
    Ok(importer.finish().await?.into_iter().zip(contents).collect())
}
