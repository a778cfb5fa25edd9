//! The proof in the repository, and its audit.
