use clap_complete::Shell;

use super::Stop;
use super::output::print;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  grantfs completions bash > \
                  ~/.local/share/bash-completion/completions/grantfs")]
pub struct Args {
    /// The shell
    shell: Shell,
}

pub fn run(args: &Args) -> Result<(), Stop> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::described(), "grantfs", &mut script);
    print(String::from_utf8_lossy(&script).trim_end());
    Ok(())
}
