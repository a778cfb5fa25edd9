//! Joins many stored packs into one, so that one git process indexes them all.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufWriter, Read, Seek, Write},
    path::Path,
};

use baton_backends::Blobs;
use baton_proto::Blob;
use futures::{StreamExt, TryStreamExt, stream};
use sha1::{Digest, Sha1};

use crate::git::{Error, Pack};

const MOST_BYTES: u64 = 32 << 30;
/// A larger pack goes through a file.
const SMALL: u64 = 1 << 20;
const AT_ONCE: usize = 16;
const SIGNATURE: &[u8; 8] = b"PACK\0\0\0\x02";
const HEADER: u64 = 12;
const CHECKSUM: u64 = 20;

/// Concatenates the packs' objects. No object of a pack that is not thin depends on where the pack starts, and git
/// accepts an object that comes twice.
pub(super) async fn one_pack(
    blobs: &Blobs,
    scratch: &Path,
    packs: impl Iterator<Item = Blob>,
) -> Result<Option<Pack>, Error> {
    let packs: BTreeSet<Blob> = packs.collect();
    let Some(&first) = packs.first() else { return Ok(None) };
    if packs.iter().map(|pack| pack.size).fold(0, u64::saturating_add) > MOST_BYTES {
        let message = format!("the trees to merge hold more than {} GiB of changes; merge in steps", MOST_BYTES >> 30);
        return Err(Error::Unsealable(message));
    }
    let failed = |cause| Error::io("gather the trees to merge")(cause);
    let joint = Pack::expect(scratch, first)?;
    let path = joint.file("pack");
    let part = joint.file("part");
    let mut out = BufWriter::new(File::create(&path).map_err(failed)?);
    out.write_all(&[0; HEADER as usize]).map_err(failed)?;
    let (small, large): (Vec<Blob>, Vec<Blob>) = packs.iter().partition(|pack| pack.size <= SMALL);
    let mut objects = 0u32;
    let fetch = |pack| async move { blobs.get_bytes(pack).await.map(|bytes| (pack, bytes)) };
    let mut fetched = stream::iter(small).map(fetch).buffered(AT_ONCE).boxed();
    while let Some((pack, bytes)) = fetched.try_next().await? {
        objects = append(pack, &bytes[..], &mut out, objects)?;
    }
    for pack in large {
        Box::pin(blobs.get_file(pack, &part)).await?;
        let file = File::open(&part).and_then(|file| std::fs::remove_file(&part).map(|()| file)).map_err(failed)?;
        (out, objects) = blocking(move || append(pack, file, &mut out, objects).map(|objects| (out, objects))).await?;
    }
    blocking(move || finish(out, &path, objects).map_err(Error::io("gather the trees to merge"))).await?;
    joint.index().await.map(|()| Some(joint))
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::io("gather the trees to merge")(error.into()))?
}

/// Copies the pack's objects, and counts them on from `before`.
fn append(pack: Blob, mut from: impl Read, out: &mut impl Write, before: u32) -> Result<u32, Error> {
    let mut signature = [0; 8];
    let mut count = [0; 4];
    let is_pack = from.read_exact(&mut signature).and_then(|()| from.read_exact(&mut count)).is_ok();
    let body = pack.size.checked_sub(HEADER + CHECKSUM).filter(|_| is_pack && signature == *SIGNATURE);
    let Some((body, objects)) = body.zip(before.checked_add(u32::from_be_bytes(count))) else {
        return Err(Error::Corrupt(format!("{} is not a git pack", pack.digest)));
    };
    io::copy(&mut from.take(body), out).map(|_| objects).map_err(Error::io("gather the trees to merge"))
}

fn finish(mut out: BufWriter<File>, path: &Path, objects: u32) -> io::Result<()> {
    out.rewind()?;
    out.write_all(&[&SIGNATURE[..], &objects.to_be_bytes()].concat())?;
    out.seek(io::SeekFrom::End(0))?;
    let mut whole = File::open(path)?;
    let mut checksum = Sha1::new();
    let mut buffer = vec![0; 128 * 1024];
    while let count @ 1.. = whole.read(&mut buffer)? {
        checksum.update(&buffer[..count]);
    }
    out.write_all(&checksum.finalize())?;
    out.flush()
}
