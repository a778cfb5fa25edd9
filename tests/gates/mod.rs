//! What a plan's `version` asks of lists and pushes, the files beside a plan, and mistakes that show before a run.

mod defaults;
mod files;
mod preflight;
mod shipped;

use crate::harness::*;

/// A push of the node `edit`, to end a plan with.
const SHIP: &str = "  ship: {effect: {connector: origin, push: edit, branch: baton/change, message: Change it}}";

fn origin(url: &str) -> Setup {
    Setup::new().toml(&format!(
        "[connectors.origin]\nkind = 'git'\nurl = {url:?}\nallow_mutations = true\ntargets = ['baton/*']"
    ))
}

/// A user whose agents may run on the host, and whose connector `origin` reaches what [`commit`] makes.
pub fn user() -> Local {
    // A path starts at the settings file.
    Local::with(origin("../../../project/remote.git").set("worker.allow_host", true))
}

/// Makes the folder `app` a repository, with the file `word` among its own, and clones it to `remote.git`.
pub fn commit(site: &Site) {
    site.write("app/word", "old\n");
    site.sh("git init -q -b main app; git -C app add .; git -C app commit -qm one; git clone -q --bare app remote.git");
}

/// Runs a command on a plan that it must refuse.
#[track_caller]
fn refused(site: &Site, command: &str, plan: &str) -> Ran {
    site.write("plan.yaml", plan);
    site.baton(&[command, "plan.yaml"]).exits(2)
}
