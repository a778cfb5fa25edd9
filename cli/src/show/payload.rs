//! Writes a node's bytes to stdout: as they are to a pipe, made safe to a terminal, or inside one JSON value.

use std::io::{self, IsTerminal, Write};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use baton_proto::Blob;
use serde_json::json;

use super::filter::{Colours, Filter};
use crate::{
    error::{Error, Result},
    output::Output,
};

const MAX_JSON_BYTES: usize = 64 << 20;

pub struct Payload {
    out: Output,
    form: Form,
    /// Whatever reads stdout has closed it.
    pub closed: bool,
}

enum Form {
    Raw,
    Terminal(Filter),
    Json(Vec<u8>),
}

impl Payload {
    pub fn new(out: Output, colours: Colours) -> Self {
        let form = match colours {
            _ if out.json => Form::Json(Vec::new()),
            _ if !io::stdout().is_terminal() => Form::Raw,
            Colours::Keep if !console::colors_enabled() => Form::Terminal(Filter::new(Colours::Drop)),
            colours => Form::Terminal(Filter::new(colours)),
        };
        Self { out, form, closed: false }
    }

    pub fn finish(self) -> Result<()> {
        let Form::Json(bytes) = &self.form else { return Ok(()) };
        let Blob { digest, size } = Blob::of(bytes);
        let value = match std::str::from_utf8(bytes) {
            Ok(text) => json!({"digest": digest, "size": size, "text": text}),
            Err(_) => json!({"digest": digest, "size": size, "base64": BASE64_STANDARD.encode(bytes)}),
        };
        self.out.result(&value, String::new)
    }

    pub fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_all(bytes).map_err(Error::io("write to stdout"))
    }
}

impl Write for Payload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = match &mut self.form {
            Form::Raw => print(bytes),
            Form::Terminal(filter) => print(filter.push(bytes).as_bytes()),
            Form::Json(kept) if kept.len() + bytes.len() > MAX_JSON_BYTES => {
                Err(io::Error::other("--json holds at most 64 MiB of content; leave it out to get the bytes"))
            }
            Form::Json(kept) => kept.write_all(bytes),
        };
        self.closed |= written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        written.map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Payload {
    /// An interrupt must not leave the terminal in a node's colour.
    fn drop(&mut self) {
        if let Form::Terminal(filter) = &mut self.form {
            let _ = print(filter.finish().as_bytes());
        }
    }
}

fn print(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes)?;
    stdout.flush()
}
