//! `grantfs show`: a waiting question or a stored change, with nothing left out.

use super::Stop;
use super::log::diff;
use super::pager::{Pager, shown};
use crate::config::Dirs;
use crate::coordinator::control::Controller;
use crate::coordinator::prompts::Part;
use crate::undo::store::format::parse_change_id;
use crate::util::escape::Escaped;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  grantfs show 3fa85f6457-p1\n  grantfs show 3fa85f6457-c2")]
pub struct Args {
    /// A request's id, from `grantfs status`, or a change's, from `grantfs log --changes`
    id: String,
}

pub fn run(args: &Args) -> Result<(), Stop> {
    let dirs = Dirs::find()?;
    let id = args.id.trim();
    if parse_change_id(id).is_some() {
        return diff::print(&dirs.state, id);
    }
    if !id.contains("-p") {
        let advice = "`grantfs status` lists the requests, and `grantfs log --changes` the changes";
        let id = Escaped(id);
        return Err(format!("{id} is not the id of a request or a change; {advice}").into());
    }
    // All is fetched first: a question that lapsed while the user read would seem to end early.
    let lines = question(&dirs, id)?;
    let mut pager = Pager::start();
    lines.iter().all(|line| pager.print(line));
    pager.finish()
}

/// All of a waiting question, in escaped lines.
pub fn question(dirs: &Dirs, id: &str) -> Result<Vec<String>, String> {
    let controller = Controller::new(dirs);
    let heading = controller.fetch(id, Part::Heading)?;
    let diff = controller.fetch(id, Part::Diff)?;
    let lines = heading
        .split_terminator('\n')
        .chain(diff.split_terminator('\n'));
    Ok(lines.map(shown).collect())
}
