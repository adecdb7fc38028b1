//! `grantfs top`: the loop that draws, takes a key, and takes news.
//!
//! Whatever can wait on a session or a disk runs in `jobs`, on other threads.

mod activity;
mod app;
mod jobs;
mod rows;
pub(super) mod terminal;
#[cfg(test)]
mod tests;
mod text;
mod view;

use std::io;
use std::time::{Duration, Instant};

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyEventKind};

use self::app::App;
use self::jobs::Jobs;
use super::Stop;
use crate::config::Dirs;

const TICK: Duration = Duration::from_millis(50);
const REDRAW: Duration = Duration::from_secs(1);
pub const HELP: &str = "Keys:
  Up, Down   select               n       select the next request
  Tab        the other list       Enter   details on the whole screen
  PgUp, PgDn scroll the details   q       quit
  a approve   d deny   r revoke   c resume (continue)   u undo

Example:
  grantfs top";

pub fn run() -> Result<(), Stop> {
    let instead = "`grantfs status --json` and `grantfs log --follow`";
    terminal::require("top", instead)?;
    let jobs = Jobs::start(Dirs::find()?);
    let outcome = terminal::with_screen(|screen| interact(screen, &jobs));
    Ok(outcome.map_err(terminal::unusable)?)
}

fn interact(screen: &mut DefaultTerminal, jobs: &Jobs) -> io::Result<()> {
    let has_colour = super::output::allows_colour();
    let mut app = App::default();
    let mut drawn = None::<Instant>;
    while !app.has_quit {
        if drawn.is_none_or(|drawn| drawn.elapsed() > REDRAW) {
            screen.draw(|frame| view::draw(frame, &mut app, has_colour))?;
            drawn = Some(Instant::now());
        }
        // The key comes before the news, so that it meets what was drawn.
        if event::poll(TICK)? {
            if let Event::Key(key) = event::read()?
                && key.kind == KeyEventKind::Press
                && let Some(job) = app.press(key)
            {
                jobs.run(job);
            }
            drawn = None;
        }
        for news in jobs.news() {
            app.learn(news);
            drawn = None;
        }
        if let Some(job) = app.wanted_diff() {
            jobs.run(job);
        }
    }
    Ok(())
}
