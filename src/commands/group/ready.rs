//! `volinit group ready`: tells Auto Scaling that this node has its volumes. It does not wait for the
//! service, which may need other members to be ready first.

use std::time::Duration;

use crate::acquire::{self, kops};
use crate::cloud::Notice;
use crate::commands::shared::hooks::{self, Passage};
use crate::commands::shared::machine::require_root;
use crate::config::{Globals, VolumeSpec};
use crate::context::Context;
use crate::disk;
use crate::error::{Error, Exit, Result};
use crate::wait::{Polling, Wait};

const POLL: Duration = Duration::from_millis(500);

pub(crate) fn run(globals: &Globals, specs: &[VolumeSpec]) -> Result<()> {
    let Some(hook) = &globals.launch_hook else {
        return Err(Error::usage("no launch hook is configured")
            .fix("Set launch-hook at the top of the config file"));
    };
    require_root()?;
    let context = Context::new(globals, None)?;
    let cloud = context.cloud();
    let mut waiter = cloud.waiter(Polling::Every(POLL));
    let mut has_passed_warming = false;
    loop {
        context.ledger.refresh();
        let wait = match cloud.call(|provider, deadline| provider.groups()?.notice(deadline))? {
            Some(Notice::WarmPool) => {
                if !has_passed_warming {
                    hooks::complete(cloud, hook, Passage::Warming)?;
                    has_passed_warming = true;
                }
                Wait::new(
                    Exit::Unavailable,
                    Notice::WarmPool.to_string(),
                    "Run this again once it enters service",
                )
            }
            Some(notice) => {
                log::info!("{notice}, so it will not be ready");
                return Ok(());
            }
            None => match specs.iter().find_map(|spec| missing(&context, spec)) {
                Some(what) => Wait::new(
                    Exit::Unavailable,
                    what,
                    "See the log of `volinit up`. The hook is left pending",
                ),
                None => return hooks::complete(cloud, hook, Passage::IntoService),
            },
        };
        waiter.wait(wait)?;
    }
}

/// What the volume still lacks, as a clause. It goes by the record and the kernel, and makes no call.
fn missing(context: &Context, spec: &VolumeSpec) -> Option<String> {
    let name = spec
        .name
        .clone()
        .unwrap_or_else(|| spec.selector.to_string());
    let remembered = acquire::remembered(context, spec, None);
    let are_mounted = remembered.iter().all(|one| {
        let plan = kops::plan_for(spec, Some(&one.record.to_volume()), context.site());
        disk::verify(&one.device, &plan, context.site()).is_ok()
    });
    if remembered.is_empty() || !acquire::is_complete(&remembered) || !are_mounted {
        return Some(format!("the volume {name} is not mounted yet"));
    }
    if !remembered
        .iter()
        .all(|one| one.record.is_published(spec, None))
    {
        return Some(format!("the addresses of {name} are not published yet"));
    }
    None
}
