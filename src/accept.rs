//! `--accept`: the one way for a person to overrule a refusal.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::error::{Error, Result};
use crate::text::fingerprint;

const DIGITS: usize = 10;

/// A short hash of one finding. People keep tokens in their configs, so a finding's never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(u64);

impl Token {
    /// `kind` names the guard. `facts` tell this finding from any other, and are the same on every
    /// node that meets it: no device name, instance or time.
    pub fn of(kind: &str, facts: &[&str]) -> Self {
        let hash = fingerprint(&[&[kind], facts].concat());
        Self(u64::from_str_radix(&hash[..DIGITS], 16).unwrap_or_default())
    }
}

impl Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:0DIGITS$x}", self.0)
    }
}

impl FromStr for Token {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match u64::from_str_radix(text, 16) {
            Ok(number) if text.len() == DIGITS => Ok(Self(number)),
            _ => Err(format!(
                "give the {DIGITS} characters that the refusal or `volinit check` printed"
            )),
        }
    }
}

/// The tokens that a person has given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Accepted(pub Vec<Token>);

impl Accepted {
    pub fn covers(&self, refusal: &Error) -> bool {
        refusal.token().is_some_and(|token| self.0.contains(&token))
    }

    /// Fails with `refusal`, unless its token was given.
    pub fn overrule(&self, refusal: Error) -> Result<()> {
        if !self.covers(&refusal) {
            return Err(refusal);
        }
        log::info!("going on, as --accept allows: {}", refusal.what());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_overrules_its_own_finding_alone() {
        let refusal = |path| Error::refused("no").unless_accepted("kind", &[path]);
        let message = refusal("/a").to_string();
        let (_, printed) = message.rsplit_once("--accept ").unwrap();
        let accepted = Accepted(vec![printed.parse().unwrap()]);
        assert!(accepted.covers(&refusal("/a")));
        assert!(!accepted.covers(&refusal("/b")) && !accepted.covers(&Error::refused("no")));
    }
}
