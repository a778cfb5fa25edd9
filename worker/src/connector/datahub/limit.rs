//! The length at which DataHub's server cuts a description.

use crate::connector::settings::{ConnectorSettings, SettingsError};

pub(super) const LIMIT_VARIABLE: &str = "DESCRIPTION_LENGTH_LIMIT";
const DEFAULT_CHARS: usize = 5000;

/// What the server puts in place of an embedded image.
pub(super) const IMAGE_REMOVED: &str = "[image removed]";

/// The server marks a cut only by `...` at the end.
#[derive(Debug, Clone, Copy)]
pub(in crate::connector) struct DescriptionLimit {
    pub chars: usize,
    /// False for a remote server whose limit the operator has not given.
    pub known: bool,
}

impl DescriptionLimit {
    pub const FIXTURE: Self = Self { chars: 1 << 20, known: true };

    /// The operator may give the limit as `description_limit`, or as the server's own variable in `env`.
    pub fn from_settings(settings: &ConnectorSettings) -> Result<Self, SettingsError> {
        let in_env = settings.env.get(LIMIT_VARIABLE).map(|text| text.parse::<usize>()).transpose();
        let in_env = in_env.map_err(|_| SettingsError::LimitNotANumber(LIMIT_VARIABLE))?;
        match (settings.description_limit.or(in_env), in_env) {
            (Some(given), Some(in_env)) if given != in_env => Err(SettingsError::LimitsDiffer(LIMIT_VARIABLE)),
            (Some(..4), _) => Err(SettingsError::LimitTooSmall),
            (Some(chars), _) => Ok(Self { chars, known: true }),
            (None, _) => Ok(Self { chars: DEFAULT_CHARS, known: settings.url.is_none() }),
        }
    }

    pub fn may_have_cut(self, text: &str) -> bool {
        // Each image that the server removes after cutting changes the length.
        text.ends_with("...") && (!self.known || text.chars().count() >= self.chars || text.contains(IMAGE_REMOVED))
    }

    pub fn advice(self) -> String {
        format!(
            "the server shows {} characters; raise the connector's `description_limit`, and on a remote server \
             {LIMIT_VARIABLE} to match",
            self.chars
        )
    }
}
