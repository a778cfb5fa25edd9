//! The kinds of file that a tree can hold.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileMode {
    File,
    Executable,
    Link,
}

impl FileMode {
    pub fn file(executable: bool) -> Self {
        if executable { Self::Executable } else { Self::File }
    }

    /// The permission bits that a regular file of this mode gets in a sandbox or a tar.
    pub fn permissions(self) -> u32 {
        if self == Self::Executable { 0o755 } else { 0o644 }
    }

    /// Returns `None` for a submodule.
    pub(crate) fn parse(octal: &[u8]) -> Option<Self> {
        [Self::File, Self::Executable, Self::Link].into_iter().find(|mode| mode.octal() == octal)
    }

    pub(crate) fn octal(self) -> &'static [u8] {
        match self {
            Self::File => b"100644",
            Self::Executable => b"100755",
            Self::Link => b"120000",
        }
    }
}
