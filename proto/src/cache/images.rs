//! Whether a result was made in the images that their names stand for now.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Digest, Isolation, Outcome, plan::Node};

/// What an image's name stands for on one worker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageIdentity {
    pub id: String,
    pub content: Option<Digest>,
}

impl ImageIdentity {
    /// A build that is repeated can give the same content another id.
    pub fn is_same(&self, other: &Self) -> bool {
        self.id == other.id || (self.content.is_some() && self.content == other.content)
    }
}

/// The images of the node's work, its check and its services.
pub fn image_names(node: &Node) -> BTreeSet<String> {
    let of_check = node.verify.iter().flat_map(|verify| &verify.image);
    let of_services = node.services.values().map(|service| &service.image);
    node.image.iter().chain(of_check).chain(of_services).cloned().collect()
}

/// Each container that the outcome records, with the name that the plan gives its image.
fn containers<'a>(node: &'a Node, outcome: &Outcome) -> Vec<(&'a String, ImageIdentity)> {
    let of_work = (node.image.as_ref(), outcome.workspace().and_then(|workspace| workspace.sandbox.as_ref()));
    let of_check =
        (node.verify.as_ref().and_then(|verify| verify.image.as_ref()), outcome.check().map(|check| &check.sandbox));
    let mut found = Vec::new();
    for (name, sandbox) in [of_work, of_check] {
        for (service, ran) in sandbox.into_iter().flat_map(Isolation::services) {
            let image = ImageIdentity { id: ran.image_id.clone(), content: ran.image_content };
            found.extend(node.services.get(service).map(|service| (&service.image, image)));
        }
        let Some(Isolation::Container { image_id, image_content, services, .. }) = sandbox else { continue };
        found.extend(name.map(|name| (name, ImageIdentity { id: image_id.clone(), content: *image_content })));
        for (name, ran) in services {
            let identity = ImageIdentity { id: ran.image_id.clone(), content: ran.image_content };
            found.extend(node.services.get(name).map(|service| (&service.image, identity)));
        }
    }
    found
}

/// The first of the node's images that the outcome does not show to be the one in `current`.
pub fn stale_image(node: &Node, outcome: &Outcome, current: &BTreeMap<String, ImageIdentity>) -> Option<String> {
    let containers = containers(node, outcome);
    image_names(node).into_iter().find(|name| {
        let mut used = containers.iter().filter(|(of, _)| *of == name).map(|(_, image)| image).peekable();
        used.peek().is_none() || used.any(|image| !current.get(name).is_some_and(|now| now.is_same(image)))
    })
}

/// The first name under which another worker has a different image. One that lacks the image has no say.
pub fn mixed_image<'a>(
    first: &BTreeMap<String, ImageIdentity>,
    others: impl IntoIterator<Item = &'a BTreeMap<String, ImageIdentity>>,
) -> Option<String> {
    let differs = |(name, image): &(&String, &ImageIdentity)| !first.get(*name).is_some_and(|it| it.is_same(image));
    others.into_iter().flatten().find(differs).map(|(name, _)| name.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_agree_by_id_or_by_content() {
        let held = |id: &str, content: Option<&str>| {
            let content = content.map(|text| Digest::of(text.as_bytes()));
            BTreeMap::from([("tag".to_owned(), ImageIdentity { id: id.into(), content })])
        };
        let first = held("one", Some("a"));
        assert_eq!(mixed_image(&first, &[held("one", None), held("two", Some("a")), BTreeMap::new()]), None);
        assert_eq!(mixed_image(&first, &[first.clone(), held("two", Some("b"))]).as_deref(), Some("tag"));
        assert_eq!(mixed_image(&held("one", None), &[held("two", None)]).as_deref(), Some("tag"));
    }
}
