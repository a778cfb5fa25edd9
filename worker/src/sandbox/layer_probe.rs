//! Finds out whether an engine can mount a layer, by having it do so with an image that holds nothing.

use bollard::query_parameters::{CreateImageOptions, RemoveImageOptions};
use bytes::Bytes;
use futures::TryStreamExt;

use super::engine::{DockerEngine, call, fault};
use super::scratch::random_name;
use super::{Error, SandboxConfig, SandboxSpec, Sandboxes};

/// A tar with no member.
const EMPTY_TAR: [u8; 1024] = [0; 1024];

pub async fn probe_layers(config: SandboxConfig) -> Result<(), Error> {
    let docker = DockerEngine::connect(&config).await?.docker;
    let name = random_name(&config).map_err(Error::io("name an image"))?;
    let options = CreateImageOptions { from_src: Some("-".into()), repo: Some(name.clone()), ..Default::default() };
    let import = docker.create_image(Some(options), Some(bollard::body_full(Bytes::from_static(&EMPTY_TAR))), None);
    call(import.try_collect::<Vec<_>>()).await.map_err(fault("make an empty image"))?;

    let sandboxes = Sandboxes::new(SandboxConfig { prepared: 0, ..config });
    let mounted = async {
        let spec = SandboxSpec::default();
        let layer = sandboxes.create_layer(&spec, sandboxes.held_image(&name).await?).await?.finish().await?;
        sandboxes.create_over(&spec, &layer).await.map(drop)
    };
    let mounted = mounted.await;
    sandboxes.close().await;
    let removed = call(docker.remove_image(&name, None::<RemoveImageOptions>, None)).await;
    mounted.and(removed.map(drop).map_err(fault("remove an empty image")))
}
