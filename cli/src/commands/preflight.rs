//! Holds a plan against this machine's connectors, where its run would be local.

use baton_plan::Diagnostic;
use baton_proto::{RunId, abilities::Abilities};

use super::Context;
use crate::{error::Result, plan_file::PlanFile};

/// Prints the warnings and gives them. `None` means that another process would run the plan, with its own settings.
pub(super) fn check_locally(cx: &mut Context, plan: &PlanFile) -> Result<Option<Vec<Diagnostic>>> {
    if !plan.parsed.uses_connectors() {
        return Ok(None);
    }
    let settings = cx.settings()?;
    if !settings.servers.is_empty() || settings.home().is_ok_and(|home| home.holder().is_some()) {
        return Ok(None);
    }
    let mut abilities = Abilities::none();
    for connector in settings.connectors.iter() {
        connector.declare_bounds(&mut abilities);
        abilities.connectors.insert(connector.name().to_owned());
    }
    let run = RunId::new(baton_backends::now(), baton_backends::random());
    let warnings = plan.parsed.preflight(&run, |_| vec![&abilities]).map_err(|faults| plan.refusal(faults.0))?;
    plan.warn(&warnings);
    Ok(Some(warnings))
}
