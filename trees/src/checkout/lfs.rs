//! The small file that stands for a Git LFS file in a commit.

use std::path::{Path, PathBuf};

use baton_proto::{Blob, Hasher};

use crate::git::{ContentReader, Error, Repo, TreeEntry};

/// How a pointer starts.
const POINTER: &str = "version https://git-lfs.github.com/spec/v1";
pub(crate) const LARGEST_POINTER: u64 = 1024;

/// `start` is the first bytes of a file of that size.
pub(crate) fn is_pointer(start: &[u8], size: u64) -> bool {
    size <= LARGEST_POINTER && start.starts_with(POINTER.as_bytes())
}

/// The pointer that Git LFS writes for this content.
pub(crate) fn pointer(content: Blob) -> String {
    match content.size {
        0 => String::new(),
        size => format!("{POINTER}\noid {}\nsize {size}\n", content.digest),
    }
}

/// The content that a pointer names. An extension would stand between the two, so a pointer with one names nothing.
pub(crate) fn parse(pointer: &[u8]) -> Option<Blob> {
    let mut lines = str::from_utf8(pointer).ok()?.lines().skip(1);
    let digest = lines.next()?.strip_prefix("oid ")?.parse().ok()?;
    Some(Blob { digest, size: lines.next()?.strip_prefix("size ")?.parse().ok()? })
}

/// Where Git LFS keeps the content, in the repository `git_dir`.
pub(crate) fn object_file(git_dir: &Path, content: Blob) -> PathBuf {
    let name = content.digest.hex();
    git_dir.join(format!("lfs/objects/{}/{}/{name}", &name[..2], &name[2..4]))
}

/// The name that Git LFS gives each file's content, or `None` for a file that is a pointer itself.
pub(crate) async fn name_contents(repo: &Repo, files: &[&TreeEntry]) -> Result<Vec<Option<Blob>>, Error> {
    let mut named = Vec::new();
    if files.is_empty() {
        return Ok(named);
    }
    let mut contents = ContentReader::start(repo, files.iter().copied())?;
    for file in files {
        if file.size <= LARGEST_POINTER {
            let content = contents.whole(file).await?;
            named.push((!is_pointer(&content, file.size)).then(|| Blob::of(&content)));
            continue;
        }
        let mut hasher = Hasher::default();
        contents.next(file).await?;
        while let Some(bytes) = contents.chunk().await? {
            hasher.update(bytes);
        }
        named.push(Some(hasher.finish()));
    }
    contents.finish().await.map(|()| named)
}
