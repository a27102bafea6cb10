//! Writes the man pages and shell completions under a `share` directory.
//!
//! It is a program of its own so that the shipped binary carries none of this.

use std::error::Error;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/volinit"),
    (Shell::Fish, "fish/vendor_completions.d/volinit.fish"),
    (Shell::Zsh, "zsh/vendor-completions/_volinit"),
];

fn main() -> Result<(), Box<dyn Error>> {
    let share = PathBuf::from(
        std::env::args_os()
            .nth(1)
            .ok_or("usage: manual SHARE_DIR")?,
    );
    for (shell, path) in COMPLETIONS {
        clap_complete::generate(
            shell,
            &mut volinit::testing::command(),
            "volinit",
            &mut create(&share.join(path))?,
        );
    }
    let mut command = volinit::testing::command().disable_help_subcommand(true);
    command.build();
    Ok(write_pages(&command, &share.join("man/man8"))?)
}

fn write_pages(command: &Command, directory: &Path) -> std::io::Result<()> {
    let page = Man::new(command.clone())
        .section("8")
        .source(concat!("volinit ", env!("CARGO_PKG_VERSION")));
    page.render(&mut create(&directory.join(page.get_filename()))?)?;
    command
        .get_subcommands()
        .filter(|child| !child.is_hide_set())
        .try_for_each(|child| write_pages(child, directory))
}

fn create(path: &Path) -> std::io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::create(path)
}
