//! Where commands ran.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use serde::{Deserialize, Serialize, de::value::StrDeserializer};
use utoipa::ToSchema;

use crate::Digest;

/// Where commands ran.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, tag = "isolation", rename_all = "snake_case")]
pub enum Isolation {
    None,
    /// With the id of the image, as the engine gave it.
    Container {
        image_id: String,
        /// A digest of the image's layers and configuration. Unlike the id, it stays when a build is repeated.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        image_content: Option<Digest>,
        /// The worker's `runtime`, which the engine confirmed. It is absent for the engine's default.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        runtime: Option<String>,
        /// The limits that the worker's operator switched off.
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        unenforced: BTreeSet<ContainerLimit>,
        /// The folder in which the image holds its own copy of the project, outside the workspace.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        project_copy: Option<String>,
        /// The node's services, by name.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        services: BTreeMap<String, ServiceImage>,
    },
}

/// The image that a service ran in, named as a container's is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ServiceImage {
    pub image_id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_content: Option<Digest>,
}

/// A limit that the container engine enforces.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ContainerLimit {
    Cpus,
    Memory,
    Processes,
}

impl Isolation {
    /// A container of which no more is known than version 1 can hold.
    pub fn container(image_id: impl Into<String>) -> Self {
        Self::Container {
            image_id: image_id.into(),
            image_content: None,
            runtime: None,
            unenforced: BTreeSet::new(),
            project_copy: None,
            services: BTreeMap::new(),
        }
    }

    /// In the order of their names.
    pub fn services(&self) -> impl Iterator<Item = (&String, &ServiceImage)> {
        if let Self::Container { services, .. } = self { services.iter() } else { Default::default() }
    }

    /// Only what version 1 can hold.
    pub fn plain(&self) -> Self {
        match self {
            Self::None => Self::None,
            Self::Container { image_id, .. } => Self::container(image_id),
        }
    }

    pub fn project_copy(&self) -> Option<&str> {
        if let Self::Container { project_copy, .. } = self { project_copy.as_deref() } else { None }
    }

    pub(super) fn is_plain(&self) -> bool {
        *self == self.plain()
    }

    /// How a container differed from the engine's usual one, as words that follow a mention of it.
    pub fn particulars(&self) -> String {
        let Self::Container { runtime, unenforced, .. } = self else { return String::new() };
        let runtime = runtime.iter().map(|runtime| format!(" under the runtime {}", crate::text::line(runtime)));
        let limits = unenforced.iter().map(ContainerLimit::to_string).reduce(|all, next| all + " or " + &next);
        let services = self
            .services()
            .map(|(name, image)| crate::text::line(&format!(", beside service {name} in image {}", image.image_id)));
        runtime.chain(limits.map(|limits| format!(" with no limit on {limits}"))).chain(services).collect()
    }
}

impl fmt::Display for ContainerLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for ContainerLimit {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(StrDeserializer::new(text))
    }
}
