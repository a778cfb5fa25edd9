//! A read buffer that starts on a page.
//!
//! An allocator puts a large buffer 16 bytes past the start of a page, and on AMD's Zen the kernel copies a file to
//! such an address five times slower. That was a third of the time to verify a large bundle.

use std::io::{self, BufRead, Read};

const SIZE: usize = 256 << 10;
const PAGE: usize = 4096;

pub struct Buffered<R> {
    input: R,
    space: Box<[u8]>,
    unread: std::ops::Range<usize>,
}

impl<R> Buffered<R> {
    pub fn new(input: R) -> Self {
        Self { input, space: vec![0; SIZE + PAGE].into(), unread: 0..0 }
    }
}

impl<R: Read> BufRead for Buffered<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.unread.is_empty() {
            let start = self.space.as_ptr().addr().wrapping_neg() % PAGE;
            self.unread = start..start + self.input.read(&mut self.space[start..start + SIZE])?;
        }
        Ok(&self.space[self.unread.clone()])
    }

    fn consume(&mut self, count: usize) {
        self.unread.start += count;
    }
}

impl<R: Read> Read for Buffered<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(into)?;
        self.consume(count);
        Ok(count)
    }
}
