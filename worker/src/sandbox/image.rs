//! Finds an image on the engine, and says what identifies it.

use std::collections::{BTreeMap, BTreeSet};

use baton_proto::{Digest, to_json};
use bollard::Docker;
use bollard::models::{ImageConfig, ImageInspect};

use super::engine::{call, fault, status};
use super::launch::Launch;
use super::{Error, PullPolicy, SandboxConfig, pull};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Image {
    pub id: String,
    /// Absent if the engine lists no layers.
    pub content: Option<Digest>,
    pub(super) user: String,
    /// The `HOME` that the image's configuration sets.
    pub(super) home: Option<String>,
    pub(super) launch: Launch,
}

impl Image {
    /// The value that the image's `ENV` gives.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.launch.variable(name)
    }

    /// Pulls the image if it is missing and `config` allows that.
    pub(super) async fn find(docker: &Docker, config: &SandboxConfig, name: &str) -> Result<Self, Error> {
        // The name becomes part of a URL's path.
        let plain = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-:@".contains(c))
        };
        let missing = |advice: &str| Error::ImageMissing { image: name.to_owned(), advice: advice.to_owned() };
        if name.len() > 512 || !name.split('/').all(plain) {
            return Err(missing("that is not a valid name for an image"));
        }
        let mut found = call(docker.inspect_image(name)).await;
        if config.pull == PullPolicy::IfMissing && status(&found) == Some(404) {
            Box::pin(pull::pull(docker, config, name)).await?;
            found = call(docker.inspect_image(name)).await;
        }
        match status(&found) {
            Some(404) => return Err(missing("build it or `docker pull` it there")),
            Some(400) => return Err(missing("that is not a valid name for an image")),
            _ => {}
        }
        let image = found.map_err(fault("inspect the image"))?;
        let content = content_digest(&image);
        let env = image.config.iter().flat_map(|config| config.env.iter().flatten());
        let home =
            env.filter_map(|entry| entry.strip_prefix("HOME=")).rfind(|home| !home.is_empty()).map(str::to_owned);
        let launch = Launch::of(image.config.as_ref());
        let id = image
            .id
            .ok_or_else(|| Error::DockerEngine { action: "inspect the image", cause: "it gave no id".into() })?;
        Ok(Image { id, content, home, launch, user: image.config.and_then(|config| config.user).unwrap_or_default() })
    }
}

/// Under the containerd image store, an image's id also covers the record of its build, which is new each time.
///
/// Engines differ in whether they leave out what is empty, so both give the same digest.
fn content_digest(image: &ImageInspect) -> Option<Digest> {
    let layers = image.root_fs.as_ref()?.layers.as_ref()?;
    let ImageConfig { user, env, volumes, working_dir, entrypoint, cmd, labels, .. } = image.config.clone()?;
    let texts = [image.os.clone(), image.architecture.clone(), user, working_dir].map(Option::unwrap_or_default);
    let lists = [env, entrypoint, cmd].map(Option::unwrap_or_default);
    let volumes = BTreeSet::from_iter(volumes.unwrap_or_default());
    let labels = BTreeMap::from_iter(labels.unwrap_or_default());
    Some(Digest::of(to_json(&(layers, texts, lists, volumes, labels)).as_bytes()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn digest(id: &str, layers: Value, config: Value) -> Option<Digest> {
        let image = json!({"Id": id, "RootFS": {"Type": "layers", "Layers": layers}, "Config": config});
        content_digest(&serde_json::from_value(image).unwrap())
    }

    #[test]
    fn the_content_is_the_layers_and_the_configuration_whatever_the_id() {
        let usual = digest("one", json!(["a", "b"]), json!({"Env": ["A=1"]})).unwrap();
        let verbose = json!({"Env": ["A=1"], "User": "", "Cmd": null, "Labels": {}});
        assert_eq!(digest("two", json!(["a", "b"]), verbose), Some(usual));
        for (layers, config) in [
            (json!(["b", "a"]), json!({"Env": ["A=1"]})),
            (json!(["a", "b"]), json!({"Env": ["A=2"]})),
            (json!(["a", "b"]), json!({"Env": ["A=1"], "User": "root"})),
            (json!(["a", "b"]), json!({"Env": ["A=1"], "Volumes": {"/data": {}}})),
        ] {
            assert_ne!(digest("one", layers, config).unwrap(), usual);
        }
        assert_eq!(digest("one", Value::Null, json!({})), None);
    }
}
