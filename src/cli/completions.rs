//! `te-check completions`.

use clap::CommandFactory;
use clap_complete::Shell;
use te_check_reports::{Outcome, terminal};

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Example:\n  te-check completions bash > ~/.local/share/bash-completion/completions/te-check")]
pub struct Args {
    /// The shell to complete for
    shell: Shell,
}

pub fn main(args: &Args) -> Outcome {
    let all = super::Cli::command();
    // The generator would offer the hidden commands too.
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = clap::Command::new("te-check").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "te-check", &mut script);
    // For bash, the generator spells the hyphen of our name in two ways, and so would find no subcommand's flags.
    terminal::print(String::from_utf8_lossy(&script).replace("te__subcmd__check", "te__check").trim_end());
    Outcome::NothingFailed
}
