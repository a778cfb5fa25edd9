//! All that Baton knows of DataHub's MCP server: its tools and their arguments, and how it pages, cuts and rewrites.

mod append;
mod catalogue;
mod description;
mod documents;
mod draft;
mod glossary;
mod limit;
mod markup;
pub(super) mod pages;
mod records;
mod server;

pub(crate) use append::CatalogueSessions;
pub(crate) use catalogue::Catalogue;
pub(super) use limit::DescriptionLimit;
pub(super) use server::{NO_TELEMETRY, URL_VARIABLE, required_environment};

#[cfg(test)]
mod tests;
