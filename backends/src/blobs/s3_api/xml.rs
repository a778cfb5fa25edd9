//! The XML bodies of the S3 requests that Baton sends.

use aws_smithy_types::error::ErrorMetadata;
use aws_smithy_xml::{
    decode::{Document, ScopedDecoder, XmlDecodeError, try_data},
    encode::XmlWriter,
};

type Result<T> = std::result::Result<T, XmlDecodeError>;

/// A page of a bucket's keys.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct ObjectPage {
    /// Each key with its size.
    pub objects: Vec<(String, Option<u64>)>,
    /// What asks for the next page, if there is one.
    pub next: Option<String>,
}

/// A page of the versions of a bucket's keys.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct VersionPage {
    /// Each key with its version's id.
    pub versions: Vec<(String, Option<String>)>,
    /// The key of each delete marker.
    pub delete_markers: Vec<String>,
    pub is_truncated: bool,
    pub next_key: Option<String>,
    pub next_version: Option<String>,
}

/// A server may send white space first, to keep the connection open while it works.
fn document(body: &[u8]) -> Result<Document<'_>> {
    Document::try_from(body.trim_ascii_start())
}

fn root<'body, 'a>(document: &'a mut Document<'body>, name: &str) -> Result<ScopedDecoder<'body, 'a>> {
    let root = document.root_element()?;
    if root.start_el().matches(name) { Ok(root) } else { Err(XmlDecodeError::custom(format!("it is not {name}"))) }
}

fn text(element: &mut ScopedDecoder) -> Result<String> {
    Ok(try_data(element)?.into_owned())
}

fn flag(element: &mut ScopedDecoder) -> Result<bool> {
    text(element)?.parse().map_err(XmlDecodeError::unhandled)
}

/// The text of each named child.
fn fields<const N: usize>(element: &mut ScopedDecoder, names: [&str; N]) -> Result<[Option<String>; N]> {
    let mut found = [const { None }; N];
    while let Some(mut child) = element.next_tag() {
        if let Some(place) = names.iter().position(|name| child.start_el().matches(name)) {
            found[place] = Some(text(&mut child)?);
        }
    }
    Ok(found)
}

/// A listed object's key, and one more of its fields.
fn entry(element: &mut ScopedDecoder, field: &str) -> Result<(String, Option<String>)> {
    let [key, value] = fields(element, ["Key", field])?;
    Ok((key.ok_or_else(|| XmlDecodeError::custom("an entry has no key"))?, value))
}

pub(super) fn is_error(body: &[u8]) -> bool {
    document(body).is_ok_and(|mut document| root(&mut document, "Error").is_ok())
}

/// The answer to HEAD has no body, and a proxy's may be anything, so there may be neither a code nor a message.
pub(super) fn error(body: &[u8]) -> ErrorMetadata {
    let read = || fields(&mut document(body)?.root_element()?, ["Code", "Message"]);
    let [code, message] = read().unwrap_or_default();
    let mut error = ErrorMetadata::builder();
    if let Some(code) = code {
        error = error.code(code);
    }
    if let Some(message) = message {
        error = error.message(message);
    }
    error.build()
}

pub(super) fn object_page(body: &[u8]) -> Result<ObjectPage> {
    let mut document = document(body)?;
    let mut root = root(&mut document, "ListBucketResult")?;
    let mut page = ObjectPage::default();
    let mut is_truncated = false;
    while let Some(mut child) = root.next_tag() {
        match child.start_el().local() {
            "Contents" => {
                let (key, size) = entry(&mut child, "Size")?;
                page.objects.push((key, size.and_then(|size| size.parse().ok())));
            }
            "IsTruncated" => is_truncated = flag(&mut child)?,
            "NextContinuationToken" => page.next = Some(text(&mut child)?),
            _ => {}
        }
    }
    page.next = page.next.filter(|token| is_truncated && !token.is_empty());
    Ok(page)
}

pub(super) fn version_page(body: &[u8]) -> Result<VersionPage> {
    let mut document = document(body)?;
    let mut root = root(&mut document, "ListVersionsResult")?;
    let mut page = VersionPage::default();
    while let Some(mut child) = root.next_tag() {
        match child.start_el().local() {
            "Version" => page.versions.push(entry(&mut child, "VersionId")?),
            "DeleteMarker" => page.delete_markers.push(entry(&mut child, "VersionId")?.0),
            "IsTruncated" => page.is_truncated = flag(&mut child)?,
            "NextKeyMarker" => page.next_key = Some(text(&mut child)?),
            "NextVersionIdMarker" => page.next_version = Some(text(&mut child)?),
            _ => {}
        }
    }
    Ok(page)
}

pub(super) fn upload_id(body: &[u8]) -> Result<Option<String>> {
    let [id] = fields(&mut root(&mut document(body)?, "InitiateMultipartUploadResult")?, ["UploadId"])?;
    Ok(id)
}

pub(super) fn completion(body: &[u8]) -> Result<()> {
    root(&mut document(body)?, "CompleteMultipartUploadResult").map(drop)
}

/// The request that joins an upload's parts, each given by its number and its ETag.
pub(super) fn part_list(parts: &[(u32, Option<String>)]) -> String {
    let mut text = String::new();
    let mut writer = XmlWriter::new(&mut text);
    let list = writer.start_el("CompleteMultipartUpload");
    let mut list = list.write_ns("http://s3.amazonaws.com/doc/2006-03-01/", None).finish();
    for (number, tag) in parts {
        let mut part = list.start_el("Part").finish();
        if let Some(tag) = tag {
            part.start_el("ETag").finish().data(tag);
        }
        part.start_el("PartNumber").finish().data(&number.to_string());
    }
    list.finish();
    text
}
