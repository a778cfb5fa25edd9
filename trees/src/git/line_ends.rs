//! Which line ends a text has, and giving it the others.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LineEnds {
    Lf,
    Crlf,
}

impl LineEnds {
    /// None for binary content, and for a text with no line end or with both kinds.
    pub fn of(content: &[u8]) -> Option<Self> {
        let mut ends = lines(content).filter_map(|(_, end)| end);
        ends.next().filter(|first| !is_binary(content) && ends.all(|end| end == *first))
    }

    /// The text with these line ends. Binary content stays as it is.
    pub fn give(self, content: &[u8]) -> Vec<u8> {
        if is_binary(content) {
            return content.to_vec();
        }
        let end: &[u8] = if self == Self::Lf { b"\n" } else { b"\r\n" };
        lines(content).flat_map(|(line, had)| [line, had.map_or(&[][..], |_| end)]).flatten().copied().collect()
    }
}

pub fn is_binary(content: &[u8]) -> bool {
    content.contains(&0)
}

fn lines(content: &[u8]) -> impl Iterator<Item = (&[u8], Option<LineEnds>)> {
    content.split_inclusive(|&byte| byte == b'\n').map(|line| match line {
        [text @ .., b'\r', b'\n'] => (text, Some(LineEnds::Crlf)),
        [text @ .., b'\n'] => (text, Some(LineEnds::Lf)),
        text => (text, None),
    })
}
