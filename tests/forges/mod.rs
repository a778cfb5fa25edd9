//! Connectors for Gitea and GitHub.
