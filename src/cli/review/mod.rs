//! `grantfs review`: the user unticks what is to go, and that is taken back as one change.

mod crowded;
mod item;

use std::io;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use ratatui::crossterm::cursor::MoveTo;
use ratatui::crossterm::execute;
use ratatui::crossterm::style::{Print, Stylize};
use ratatui::crossterm::terminal::size as window_size;
use scm_record::helpers::CrosstermInput;
use scm_record::{
    Commit, Event, File, RecordError, RecordInput, RecordState, Recorder, TerminalKind, Tristate,
};

use self::item::Item;
use super::Stop;
use super::diff::take_unknown;
use super::effect::{self, Entries, Sorter};
use super::output::print;
use super::top::terminal;
use super::undo::select::Selection;
use super::undo::{Undo, project};
use crate::config::Dirs;
use crate::coordinator::ops::UndoOptions;
use crate::policy::AbsPath;
use crate::sandbox::process::default_signals;
use crate::undo::{Choice, Differences, LocalDisk, Node, Purpose, at_once, with_ancestors};

const HINT: &str = "Ticked is kept. Space ticks, f unfolds, c confirms";
/// Just after the picker's menus.
const HINT_COLUMN: u16 = 30;
/// The picker panics if it draws its list of keys in a smaller window, so there it is kept closed.
const KEYS_COLUMNS: u16 = 82;
const KEYS_ROWS: u16 = 19;
const HELP: &str = "Keys:
  Up, Down     move                 Space   keep or drop a file, a hunk or a line
  Right, Left  in and out of it     a       the same for all
  f, F         unfold it, or all    c       confirm: what is not ticked is taken back
  q            quit, and change nothing

Examples:
  grantfs review --since 1h
  grantfs review src";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// Only these paths, and what is beneath them. A folder that is ignored, or in which thousands of
    /// files have changed, is summed up in a line, unless it is named
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: &Args) -> Result<(), Stop> {
    terminal::require("review", "`grantfs diff` and `grantfs undo --path`")?;
    let dirs = Dirs::find()?;
    let folder = project::working_folder()?;
    let chosen = args.selection.choose(&args.paths, &dirs, &mut |_| Ok(()))?;
    project::check_in_place(&chosen.changes)?;
    let (mut differences, summary) = effect::shown(&chosen.changes, Purpose::Show, &[]);
    let git_lines = effect::git::lines(&summary, &folder, &chosen.tops);
    // The other end of a move is needed, wherever it is.
    differences.retain(|path, _| !args.paths.is_empty() || chosen.includes(path));
    let mut left_out = take_unknown(&mut differences);
    let named = match args.paths.is_empty() {
        true => &[][..],
        false => &chosen.tops,
    };
    let mut overview = Sorter::new(&chosen.changes).sort(&differences, named);
    let unnamed = overview.narrow(|path| chosen.includes(path));
    let open = [named, std::slice::from_ref(&folder)].concat();
    let crowded = crowded::take_out(&mut overview.listed, &open);
    let mut items = Vec::new();
    for &pair in &overview.listed.files {
        match Item::of_file(pair) {
            Ok(item) => items.push(item),
            Err(error) => left_out.push(format!("{} is left out: {error}", pair.new.path)),
        }
    }
    let empty_folders = overview.listed.empty_folders.iter().copied();
    items.extend(empty_folders.map(Item::of_folder));
    for note in &left_out {
        tracing::warn!("{note}");
    }
    if items.is_empty() && overview.ignored.is_empty() && crowded.is_empty() {
        print(format_args!("{} has left nothing to review.", chosen.who()));
        print_git(&git_lines);
        return Ok(());
    }

    let mut files = Vec::from_iter(items.iter().map(|item| item.shown(&folder)));
    let mut paths = Vec::from_iter(items.iter().map(|item| item.paths().to_vec()));
    for (path, entries) in crowded.iter().chain(&overview.ignored) {
        files.push(item::summed_up(entries.line(path, &folder)));
        paths.push(entries.paths().collect());
    }
    files.extend(git_lines.iter().map(|line| item::of_git(line)));
    let Some(picked) = pick(files)? else {
        print("Nothing was changed.");
        return Ok(());
    };
    let choice = choice_of(&differences, &items, paths, &picked, &unnamed);
    print_git(&git_lines);
    if choice.is_empty() {
        print("All of it was kept.");
        return Ok(());
    }
    // A file that changed while the user was reading stops the undo, by its version.
    let mut undo = Undo::begin(&dirs)?;
    for session in &chosen.sessions {
        undo.pause(session)?;
    }
    let options = UndoOptions {
        is_whole_session: true,
        // The user has seen what else changed the files.
        force: true,
        ..UndoOptions::default()
    };
    for each in choice.chosen() {
        let now = at_once(Node::on_disk(&LocalDisk, &each.path));
        if now.meta.map(|now| now.version()) != each.now.meta.map(|seen| seen.version()) {
            let path = &each.path;
            return Err(
                format!("{path} has just changed, so nothing was undone; look again").into(),
            );
        }
    }
    let committed = effect::git::committed(&summary, &choice, &folder);
    undo.take_back_part(chosen.changes, &choice, options)?;
    committed.iter().for_each(print);
    Ok(())
}

fn print_git(lines: &[String]) {
    lines.iter().for_each(print);
    if !lines.is_empty() {
        print("A review changes only the work tree; `grantfs undo` takes back git's work too.");
    }
}

/// The terminal's keys. Quitting changes nothing, so the picker's warning about it is answered.
struct Keys;

impl RecordInput for Keys {
    fn terminal_kind(&self) -> TerminalKind {
        TerminalKind::Crossterm
    }

    fn next_events(&mut self) -> Result<Vec<Event>, RecordError> {
        show_hint().map_err(|error| RecordError::RenderFrame(error.into()))?;
        let events = CrosstermInput.next_events()?.into_iter();
        let answered = events.flat_map(|event| match event {
            Event::QuitCancel | Event::QuitInterrupt => vec![event, Event::QuitInterrupt],
            other => vec![other],
        });
        let (columns, rows) = window_size().unwrap_or_default();
        let has_room = columns >= KEYS_COLUMNS && rows >= KEYS_ROWS;
        let closing = (!has_room).then_some(Event::QuitEscape);
        Ok(answered.chain(closing).collect())
    }

    fn edit_commit_message(&mut self, message: &str) -> Result<String, RecordError> {
        Ok(message.into())
    }
}

/// Writes in the free part of the menu bar. The picker's own place for text, a commit's message,
/// comes with a button to edit it, and scrolls away.
fn show_hint() -> io::Result<()> {
    let room = window_size()?.0.saturating_sub(HINT_COLUMN).into();
    let hint = format!("{HINT:.room$}").reverse();
    execute!(io::stdout(), MoveTo(HINT_COLUMN, 0), Print(hint))
}

/// The files as the user left them, or `None` if they quit.
fn pick(files: Vec<File<'static>>) -> Result<Option<Vec<File<'static>>>, String> {
    let state = RecordState {
        is_read_only: false,
        commits: vec![Commit { message: None }],
        files,
    };
    let picked = terminal::without_pasting(|| Recorder::new(state, &mut Keys).run());
    let picked = picked.map_err(terminal::unusable)?;
    // The picker's handler writes to a descriptor that the undo will close, and then reuse.
    default_signals(&[Signal::SIGWINCH]).map_err(|error| error.to_string())?;
    match picked {
        Ok(state) => Ok(Some(state.files)),
        Err(RecordError::Cancelled) => Ok(None),
        Err(error) => Err(terminal::unusable(error)),
    }
}

/// `picked` has the items, and then the folders that are summed up. `paths` has those of each.
fn choice_of<'a>(
    differences: &'a Differences,
    items: &[Item],
    paths: Vec<Vec<&AbsPath>>,
    picked: &[File],
    unnamed: &Entries,
) -> Choice<'a> {
    let mut choice = Choice::new(differences);
    let mut kept = Vec::from_iter(unnamed.paths());
    let mut dropped = Vec::new();
    for (paths, file) in paths.iter().zip(picked) {
        match file.tristate() {
            Tristate::False => dropped.extend(paths),
            Tristate::True | Tristate::Partial => kept.extend(paths),
        }
    }
    let holds_kept = with_ancestors(kept);
    let mut holds_dropped = with_ancestors(dropped);
    for (item, file) in items.iter().zip(picked) {
        if file.tristate() == Tristate::Partial {
            item.put_picked(file, &mut choice);
        }
    }
    // A folder is not an item, and goes back when all that is in it does.
    holds_dropped.retain(|path| !holds_kept.contains(path) && differences.contains_key(path));
    choice.take_back(holds_dropped);
    // A file and a folder of one name can both be wanted, which the undo then refuses.
    for (paths, file) in paths.into_iter().zip(picked) {
        let is_dropped = file.tristate() == Tristate::False;
        for path in paths {
            if is_dropped && holds_kept.contains(path) {
                choice.put(path, differences[path].before.clone());
            }
        }
    }
    choice
}
