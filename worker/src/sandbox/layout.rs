//! The parts of a sandbox that its image brought: the folders that serve as areas, and a search through the rest.

use baton_proto::Isolation;

use super::channel::GuestChannel;
use super::error::printable;
use super::{Area, Error, GuestStream, Sandbox};
use crate::guest::message::{GuestReply, GuestRequest, LayerRole, is_below};

/// The most folders that one search gives.
const MOST_FOUND: usize = 500;

/// The areas that lie in the image's own folders.
#[derive(Debug, Default)]
pub(super) struct Layout {
    workspace: Option<String>,
    home: Option<String>,
    warning: Option<String>,
    prepared_at: u64,
    is_keeper: bool,
}

/// The result of [`Sandbox::search_image`].
#[derive(Debug, Default)]
pub struct ImageSearch {
    /// The number of a set, and a folder of [`Area::Image`]. Those nearest the top come first.
    pub found: Vec<(usize, Vec<u8>)>,
    /// False if the search stopped at a limit.
    pub is_whole: bool,
}

impl Layout {
    /// Sends a `Prepare`.
    pub async fn prepare(channel: &GuestChannel, request: GuestRequest) -> Result<Self, Error> {
        let workspace = if let GuestRequest::Prepare { workdir, .. } = &request { workdir.clone() } else { None };
        let is_keeper = matches!(request, GuestRequest::Prepare { layer: LayerRole::Keeper, .. });
        match GuestStream::request(channel, &request).await?.reply().await? {
            GuestReply::Prepared { home, warning, unix_seconds } => Ok(Self {
                workspace,
                home,
                warning: warning.as_deref().map(printable),
                prepared_at: unix_seconds,
                is_keeper,
            }),
            other => Err(match Error::from_reply(other) {
                Error::Refused(reason) | Error::NotFound(reason) => Error::Unavailable(reason),
                other => other,
            }),
        }
    }

    pub fn of(&self, area: Area) -> Option<String> {
        match area {
            Area::Workspace => self.workspace.clone(),
            Area::Home => self.home.clone(),
            Area::Image => Some("/".into()),
            Area::Inputs | Area::Outputs | Area::Run => None,
        }
    }
}

impl Sandbox {
    /// Whether the workspace is a folder of the image, and so may not have started empty.
    pub fn has_workdir(&self) -> bool {
        self.layout.workspace.is_some()
    }

    /// Whether its workspace is a layer.
    pub fn is_keeper(&self) -> bool {
        self.layout.is_keeper
    }

    /// When the sandbox was still empty, in seconds since 1970 by its own clock.
    pub fn prepared_at(&self) -> u64 {
        self.layout.prepared_at
    }

    /// Why `HOME` is not the image's, though it was asked for and the image has one.
    pub fn home_warning(&self) -> Option<&str> {
        self.layout.warning.as_deref()
    }

    /// Gives the node's user all that the workspace holds.
    pub async fn own_workspace(&self) -> Result<(), Error> {
        match GuestStream::request(&self.channel, &GuestRequest::OwnWorkspace).await?.reply().await? {
            GuestReply::Done => Ok(()),
            other => Err(Error::from_reply(other)),
        }
    }

    /// Finds the folders that have at least half of the paths of one of the sets. In the workspace, it looks only at
    /// installed packages.
    pub async fn search_image(&self, sets: Vec<Vec<Vec<u8>>>) -> Result<ImageSearch, Error> {
        let count = sets.len();
        let mut stream = GuestStream::request(&self.channel, &GuestRequest::Search { sets }).await?;
        let mut found = Vec::new();
        while found.len() < MOST_FOUND {
            match stream.reply().await? {
                GuestReply::Found { set, folder }
                    if (set as usize) < count && (folder.is_empty() || is_below(&folder)) =>
                {
                    found.push((set as usize, folder))
                }
                GuestReply::Searched { whole } => return Ok(ImageSearch { found, is_whole: whole }),
                other => return Err(Error::from_reply(other)),
            }
        }
        Ok(ImageSearch { found, is_whole: false })
    }

    /// Records in the sandbox's isolation that its image holds a copy of the project in that folder.
    pub fn note_project_copy(&mut self, folder: String) {
        if let Isolation::Container { project_copy, .. } = &mut self.isolation {
            *project_copy = Some(folder);
        }
    }
}
