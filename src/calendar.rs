//! What a value of `OnCalendar=` means. systemd is asked, since its timer is what acts on it.

use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::error::{Error, Result};
use crate::programs;

/// How long a backup may take once it is due: until the next one is, within these bounds.
const LEAST_GRACE: Duration = Duration::from_secs(3600);
const MOST_GRACE: Duration = Duration::from_secs(12 * 3600);

/// Refuses a schedule that would never start the timer. With no systemd to ask, it passes.
pub(crate) fn check(schedule: &str) -> Result<()> {
    let flaw = match analyze(schedule, &[]) {
        Ok(answer) if !times_in(&answer).is_empty() => return Ok(()),
        Ok(_) => "never comes",
        Err(_) if analyze("daily", &[]).is_err() => return Ok(()),
        Err(_) => "is not one that systemd can read",
    };
    Err(
        Error::usage(format!("the schedule \"{schedule}\" {flaw}")).fix(
            "Use a value such as daily or Mon..Fri 03:00, and try it with `systemd-analyze calendar`",
        ),
    )
}

/// When the first backup that is due after `last` becomes overdue. It takes systemd 244 to say.
pub(crate) fn deadline_after(schedule: &str, last: SystemTime) -> Option<SystemTime> {
    let seconds = last.duration_since(UNIX_EPOCH).ok()?.as_secs();
    let base = format!("--base-time=@{seconds}");
    let times = times_in(&analyze(schedule, &["--iterations=2", &base]).ok()?);
    let due = *times.first()?;
    let gap = times.get(1).and_then(|next| next.duration_since(due).ok());
    Some(due + gap.unwrap_or(MOST_GRACE).clamp(LEAST_GRACE, MOST_GRACE))
}

fn analyze(schedule: &str, flags: &[&str]) -> Result<String> {
    let mut command = Command::new("systemd-analyze");
    // The timer goes by the machine's time zone, and not by the caller's.
    command.env_remove("TZ").env("SYSTEMD_COLORS", "0");
    programs::output_of(command.arg("calendar").args(flags).args(["--", schedule]))
}

/// Each time is given in the local zone, and then in UTC if that differs.
fn times_in(answer: &str) -> Vec<SystemTime> {
    let mut times = Vec::new();
    for (label, value) in answer.lines().filter_map(|line| line.split_once(": ")) {
        let words = Vec::from_iter(value.split(' '));
        if !label.ends_with("form")
            && let [_weekday, date, time, ..] = words[..]
            && let Ok(time) = humantime::parse_rfc3339_weak(&format!("{date} {time}"))
        {
            if label.ends_with("(in UTC)") {
                times.pop();
            }
            times.push(time);
        }
    }
    times
}
