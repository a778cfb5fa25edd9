//! One suite that both kinds of sandbox must pass, then what holds for only one of them.

/// Runs each named `async fn(Rig)` on the host and on Docker.
macro_rules! on_both {
    ($($name:ident),* $(,)?) => {
        mod host {
            $(#[tokio::test]
            async fn $name() {
                $crate::sandbox::tests::rig::bounded(super::$name(super::Rig::host())).await;
            })*
        }
        mod docker {
            $(#[tokio::test]
            async fn $name() {
                let Some(rig) = super::Rig::docker() else { return };
                $crate::sandbox::tests::rig::bounded(super::$name(rig)).await;
            })*
        }
    };
}

mod commands;
mod containers;
mod engine;
mod files;
mod lifetime;
mod prepared;
mod protocol;
pub(crate) mod rig;
mod tunnel;
