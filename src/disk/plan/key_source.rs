//! Where the key of a LUKS volume comes from.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

/// Words that only a shell acts on. As arguments they could change what is printed, and so the key.
const SHELL_OPERATORS: [&str; 5] = ["|", "||", "&&", "<", ">"];

/// The key is the exact bytes of a file, or of a command's output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeySource {
    File(PathBuf),
    /// The program and its arguments.
    Command(Vec<String>),
}

impl KeySource {
    pub fn command(line: &str) -> Result<Self, String> {
        let words = shlex::split(line).unwrap_or_default();
        if words.is_empty() {
            return Err("name a program, and close each quote".into());
        }
        if words[0].contains('=') || words.iter().any(|word| SHELL_OPERATORS.contains(&&**word)) {
            return Err("it runs with no shell; put it in a script, or in sh -c '...'".into());
        }
        Ok(Self::Command(words))
    }

    /// The files that it names.
    pub fn paths(&self) -> Vec<&Path> {
        match self {
            Self::File(path) => vec![path],
            Self::Command(words) => {
                let words = words.iter().map(Path::new);
                words.filter(|word| word.is_absolute()).collect()
            }
        }
    }

    /// Whether it is a bare name, as systemd's credentials have.
    pub fn is_credential(&self) -> bool {
        matches!(self, Self::File(path) if !path.to_string_lossy().contains('/'))
    }
}

/// A command's arguments are left out, since they may hold a token.
impl Display for KeySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "the key file {}", path.display()),
            Self::Command(words) => write!(f, "the key command {}", words[0]),
        }
    }
}
