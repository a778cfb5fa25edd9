//! Streams the content of files into and out of a repository, through one git process each way.

use std::{io::Write as _, path::PathBuf};

use tokio::{
    io::{AsyncRead, AsyncWriteExt, BufWriter},
    process::ChildStdin,
};

use super::{Error, FileMode, ObjectId, Repo, TreeEntry, command::GitProcess};

/// Stores files, byte for byte: [`Self::begin`], then exactly that many bytes through [`Self::write`].
pub struct Importer {
    git: GitProcess,
    input: BufWriter<ChildStdin>,
    marks: PathBuf,
    count: usize,
    remaining: u64,
}

impl Importer {
    pub fn start(repo: &Repo) -> Result<Self, Error> {
        let git = repo.git("fast-import").args(["--quiet", "--done", "--depth=0", "--export-marks=marks"]);
        // Git frees and takes zlib's buffers for each file; glibc would hand them back to the kernel every time.
        let mut git = git.env("MALLOC_TRIM_THRESHOLD_", "8388608").piped_input().spawn()?;
        let input = BufWriter::with_capacity(128 * 1024, git.take_input()?);
        Ok(Self { git, input, marks: repo.file("marks"), count: 0, remaining: 0 })
    }

    pub async fn begin(&mut self, size: u64) -> Result<(), Error> {
        self.check_complete()?;
        self.count += 1;
        self.remaining = size;
        self.send(format!("blob\nmark :{}\ndata {size}\n", self.count).as_bytes()).await
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        // Git would take a byte too many for a command.
        self.remaining = self.remaining.checked_sub(bytes.len() as u64).ok_or_else(resized)?;
        self.send(bytes).await
    }

    /// The ids of the files, in the order given.
    pub async fn finish(mut self) -> Result<Vec<ObjectId>, Error> {
        self.check_complete()?;
        self.send(b"done\n").await?;
        let flushed = self.input.flush().await;
        drop(self.input);
        self.git.finish().await?;
        flushed.map_err(Error::io("write to git"))?;
        let marks = tokio::fs::read_to_string(&self.marks).await.map_err(Error::io("read the ids that git gave"))?;
        let ids = marks.lines().zip(1usize..).map(|(line, mark)| {
            let (number, id) = line.strip_prefix(':')?.split_once(' ')?;
            ObjectId::parse(id.as_bytes()).filter(|_| number.parse() == Ok(mark))
        });
        let ids: Option<Vec<_>> = ids.collect();
        ids.filter(|ids| ids.len() == self.count).ok_or_else(|| Error::unreadable("fast-import"))
    }

    fn check_complete(&self) -> Result<(), Error> {
        if self.remaining == 0 { Ok(()) } else { Err(resized()) }
    }

    async fn send(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let Err(cause) = self.input.write_all(bytes).await else { return Ok(()) };
        // Git's own error says more than a broken pipe does.
        self.git.finish().await?;
        Err(Error::io("write to git")(cause))
    }
}

fn resized() -> Error {
    Error::Unsealable("a file changed its size while it was read".into())
}

/// Files with these ids and no path, which is all that a [`ContentReader`] needs.
pub(crate) async fn entries(repo: &Repo, ids: impl IntoIterator<Item = ObjectId>) -> Result<Vec<TreeEntry>, Error> {
    let ids: Vec<_> = ids.into_iter().collect();
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let wanted: String = ids.iter().map(|id| format!("{id}\n")).collect();
    let sizes = repo.git("cat-file").arg("--batch-check=%(objectsize)").input(wanted.into_bytes()).output().await?;
    let sizes = String::from_utf8_lossy(&sizes);
    let mut sizes = sizes.lines();
    let entry = |id: ObjectId| {
        let size = sizes.next().ok_or_else(|| Error::unreadable("cat-file"))?.parse();
        let size = size.map_err(|_| Error::Corrupt(format!("the stored packs do not hold the file {id}")))?;
        Ok(TreeEntry { path: Box::default(), mode: FileMode::File, id, size })
    };
    ids.into_iter().map(entry).collect()
}

/// Reads files in the order asked for: [`Self::next`], then [`Self::chunk`] until it gives none.
pub struct ContentReader {
    git: GitProcess,
    header: Vec<u8>,
    /// Bytes of the current file that have not been given out, and those given out last.
    left: u64,
    lent: usize,
}

impl ContentReader {
    pub fn start<'a>(repo: &Repo, files: impl IntoIterator<Item = &'a TreeEntry>) -> Result<Self, Error> {
        let mut wanted = Vec::new();
        for file in files {
            writeln!(wanted, "{}", file.id).map_err(Error::io("list files for git"))?;
        }
        let git =
            repo.git("cat-file").args(["--batch=%(objecttype) %(objectsize)", "--buffer"]).input(wanted).spawn()?;
        Ok(Self { git, header: Vec::new(), left: 0, lent: 0 })
    }

    pub(crate) async fn next(&mut self, file: &TreeEntry) -> Result<(), Error> {
        while self.chunk().await?.is_some() {}
        // A line feed follows each file's content.
        while self.git.record(b'\n', &mut self.header).await? && self.header.is_empty() {}
        if self.header.is_empty() {
            return Err(self.ended().await);
        }
        if self.header != format!("blob {}", file.size).as_bytes() {
            return Err(Error::Corrupt(format!("the content of {} is missing", super::path::show(&file.path))));
        }
        self.left = file.size;
        Ok(())
    }

    pub(crate) async fn chunk(&mut self) -> Result<Option<&[u8]>, Error> {
        self.git.consume(std::mem::take(&mut self.lent));
        if self.left == 0 {
            return Ok(None);
        }
        if self.git.peek().await?.is_empty() {
            return Err(self.ended().await);
        }
        let bytes = self.git.peek().await?;
        self.lent = bytes.len().min(usize::try_from(self.left).unwrap_or(usize::MAX));
        self.left -= self.lent as u64;
        Ok(Some(&bytes[..self.lent]))
    }

    /// The next file as a stream, which the caller must read to its end.
    pub async fn reader(&mut self, file: &TreeEntry) -> Result<impl AsyncRead + Unpin + use<'_>, Error> {
        self.next(file).await?;
        Ok(self.git.take(std::mem::take(&mut self.left)))
    }

    /// The next file whole, for one that the caller knows to fit in memory.
    pub async fn whole(&mut self, file: &TreeEntry) -> Result<Vec<u8>, Error> {
        self.next(file).await?;
        let mut content = Vec::with_capacity(usize::try_from(file.size).unwrap_or(0));
        while let Some(bytes) = self.chunk().await? {
            content.extend_from_slice(bytes);
        }
        Ok(content)
    }

    /// Call it after the last file: git reports damage in a streamed file only by its exit.
    pub async fn finish(mut self) -> Result<(), Error> {
        while self.chunk().await?.is_some() {}
        self.git.finish().await
    }

    async fn ended(&mut self) -> Error {
        self.git.finish().await.err().unwrap_or_else(|| Error::unreadable("cat-file"))
    }
}
