//! The model providers, and the variables that hold their keys.

pub(super) const ANTHROPIC_KEY: &str = "ANTHROPIC_API_KEY";
pub(crate) const OAUTH_TOKEN: &str = "CLAUDE_CODE_OAUTH_TOKEN";
pub(super) const OPENAI_KEY: &str = "OPENAI_API_KEY";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Provider {
    Anthropic,
    OpenAi,
}

impl Provider {
    pub(super) fn key_names(self) -> &'static [&'static str] {
        match self {
            Self::Anthropic => &[ANTHROPIC_KEY, OAUTH_TOKEN],
            Self::OpenAi => &[OPENAI_KEY],
        }
    }
}
