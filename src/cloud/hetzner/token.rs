//! The token, which can delete the whole project: where it comes from, and what it may do.

use std::path::PathBuf;
use std::sync::OnceLock;

use serde_json::json;

use super::{Hetzner, PROFILE};
use crate::clock::Deadline;
use crate::cloud::transport::rest::{Call, if_found};
use crate::cloud::{Change, CloudResult, Permissions, SignIn, env};
use crate::error::{Error, Exit, OrExit, Result};
use crate::{credential, files, inherited};

const VARIABLE: &str = "HCLOUD_TOKEN";
const CREDENTIAL: &str = "hcloud-token";
/// Hetzner's have 64.
const MAX_CHARS: usize = 1024;

static TAKEN: OnceLock<Taken> = OnceLock::new();

/// What has been taken out of the environment.
pub(super) struct Taken {
    secret: Option<String>,
    /// The unit's credential, if it has no other.
    file: Option<PathBuf>,
}

/// A token, and where it was found.
pub(super) struct Token {
    pub secret: String,
    pub origin: String,
}

pub(super) fn is_in_environment() -> bool {
    env(VARIABLE).is_some() || TAKEN.get().is_some_and(|taken| taken.secret.is_some())
}

/// No program that volinit runs or becomes then inherits the token, or the way to it.
pub(super) fn take_from_environment() -> &'static Taken {
    TAKEN.get_or_init(|| {
        let secret = env(VARIABLE);
        inherited::withhold(VARIABLE);
        let file = credential::take_if_alone(CREDENTIAL);
        Taken { secret, file }
    })
}

pub(super) fn find() -> Result<Token> {
    let taken = take_from_environment();
    let (text, origin) = match &taken.secret {
        Some(text) => (text.clone(), VARIABLE.to_owned()),
        None => read_credential(taken)?,
    };
    let secret = text.trim();
    let is_one_word = secret
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if secret.is_empty() || secret.len() > MAX_CHARS || !is_one_word {
        return Err(Error::usage(format!("{origin} does not hold a token"))
            .fix("It must have the token alone, with no name or quotes"));
    }
    Ok(Token {
        secret: secret.to_owned(),
        origin,
    })
}

fn read_credential(taken: &Taken) -> Result<(String, String)> {
    let places = credential::places(CREDENTIAL.as_ref(), &credential::own_units(), None);
    let Some(path) = taken
        .file
        .iter()
        .chain(&places)
        .find(|place| place.exists())
    else {
        return Err(Error::usage("there is no token").fix(format!(
            "Put a Read & Write token of the project in {VARIABLE}, or in the systemd credential {CREDENTIAL}, such as /etc/credstore/{CREDENTIAL}"
        )));
    };
    let origin = path.display().to_string();
    let text = files::read_edited(path).or_exit(Exit::Usage, || format!("cannot read {origin}"))?;
    Ok((text, origin))
}

impl Permissions for Hetzner {
    fn sign_in(&self, deadline: Deadline) -> CloudResult<SignIn> {
        let api = self.api()?;
        api.rest().act(
            Call::new("list volumes", "GET", "/volumes?per_page=1"),
            deadline,
        )?;
        Ok(SignIn {
            origin: Some(api.token.origin.clone()),
            has_dry_run: true,
        })
    }

    /// A token may change everything or nothing. So one empty change, of no volume, tries them all.
    fn dry_run(&self, _: Change<'_>, deadline: Deadline) -> CloudResult<()> {
        self.may_write.get(|| {
            let (path, nothing) = (format!("/volumes/{}", PROFILE.unused_volume_id), json!({}));
            let call = Call::new("try the token", "PUT", &path).body(&nothing);
            if_found(self.api()?.rest().act(call, deadline)).map(drop)
        })
    }
}
