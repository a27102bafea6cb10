//! What `restore` asks and prints.

use serde_json::{Value, json};

use super::shared::details::details;
use crate::acquire::refusals::condition;
use crate::backup::{self, Outlook, RestoreRequest};
use crate::clock::age_of;
use crate::commands::shared::view::{Shown, timestamp};
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::error::Result;
use crate::text::printable;

pub(crate) fn restore(
    context: &Context,
    specs: &[VolumeSpec],
    request: &RestoreRequest<'_>,
) -> Result<Shown> {
    let cloud = context.cloud();
    let outlook = backup::restore(cloud, context, specs, request)?;
    let (mut objects, mut lines) = (Vec::new(), Vec::new());
    for (restored, spec) in outlook.volumes.iter().zip(specs) {
        let old = restored.old.as_ref().map(|old| &old.id);
        let mut object = json!({"id": null, "zone": restored.zone});
        if let Some(new) = &restored.new {
            object = details(cloud, new);
            lines.push(new.id.to_string());
        } else {
            let replaced = old
                .map(|id| format!(", in place of {id}"))
                .unwrap_or_default();
            lines.push(printable(&format!(
                "would restore {} for {} in {}{replaced}",
                restored.snapshot, restored.wanted, restored.zone
            )));
        }
        object["name"] = json!(spec.name);
        object["snapshot"] = json!(restored.snapshot);
        object["set"] = json!(Some(&outlook.source).filter(|source| **source != restored.snapshot));
        object["taken_at"] = timestamp(outlook.moment);
        object["replaces"] = json!(old);
        objects.push(object);
    }
    if request.is_dry_run {
        lines.push(printable(&format!(
            "from {}, which is {} old",
            outlook.source,
            age_of(outlook.moment)
        )));
    }
    Ok(Shown {
        json: Value::Array(objects),
        text: lines.join("\n"),
    })
}

/// What `--abandon` gives up, for a person to confirm.
pub(crate) fn loss_of(outlook: &Outlook) -> String {
    let olds = outlook.volumes.iter().flat_map(|restored| &restored.old);
    let mut clauses = Vec::from_iter(olds.map(condition));
    clauses.push(format!(
        "what was written in the last {}, since {}, is lost; the new volumes are in {}",
        age_of(outlook.moment),
        outlook.source,
        outlook.volumes[0].zone
    ));
    printable(&clauses.join("; "))
}
