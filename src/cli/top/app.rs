//! What `top` knows, and what each key does to it.

use std::time::Instant;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::text::Line;
use ratatui::widgets::ListState;

use super::activity::Activity;
use super::jobs::{Job, News};
use super::rows::{self, Item, Key, Row};
use super::text::{BAD, FAINT, GOOD, Text, WAITING};

#[derive(Default)]
pub struct App {
    /// The sessions' rows, then the activity's.
    pub rows: Vec<Row>,
    /// Only the user moves it. When its item goes, keys act on nothing rather than on a neighbour.
    selected: Option<Key>,
    activity: Activity,
    pub updated: Option<Instant>,
    /// The selected change or cut request, and its whole diff once that has been read.
    diff: Option<(String, Vec<Text>)>,
    /// For a width, the screen line on which each of the whole diff's lines ends.
    ends: Option<(usize, Vec<usize>)>,
    /// Waits for a `y`.
    pub unconfirmed: Option<Job>,
    pub message: Vec<Text>,
    pub is_zoomed: bool,
    pub scroll: usize,
    /// How many lines of details were drawn.
    pub page: usize,
    pub lists: [ListState; 2],
    pub has_quit: bool,
}

impl App {
    pub fn position(&self) -> Option<usize> {
        let selected = self.selected.as_ref()?;
        self.rows.iter().position(|row| row.key == *selected)
    }

    pub fn current(&self) -> Option<&Row> {
        self.rows.get(self.position()?)
    }

    /// The details on a screen of this size, and how many lines they have in all. A whole diff is
    /// measured once, so that only what shows is wrapped for each frame.
    pub fn details_showing(&mut self, width: usize, height: usize) -> (Vec<Line<'_>>, usize) {
        let is_whole_diff = self.current().is_some()
            && self.diff.as_ref().is_some_and(|(_, diff)| !diff.is_empty());
        if !is_whole_diff || self.ends.as_ref().is_none_or(|(known, _)| *known != width) {
            let ends = self.details().iter().scan(0, |end, text| {
                *end += text.wrapped(width).len();
                Some(*end)
            });
            self.ends = Some((width, ends.collect()));
        }
        let ends = self.ends.as_ref().map_or(&[][..], |(_, ends)| ends);
        let total = ends.last().copied().unwrap_or(0);
        self.scroll = self.scroll.min(total.saturating_sub(height));
        self.page = height;
        let first = ends.partition_point(|end| *end <= self.scroll);
        let above = self.scroll - first.checked_sub(1).map_or(0, |before| ends[before]);
        let lines = self.details()[first..]
            .iter()
            .flat_map(|text| text.wrapped(width));
        (lines.skip(above).take(height).collect(), total)
    }

    fn details(&self) -> &[Text] {
        match (self.current(), &self.diff) {
            (Some(_), Some((_, diff))) if !diff.is_empty() => diff,
            (row, _) => row.map_or(&[], |row| &row.details),
        }
    }

    pub fn learn(&mut self, news: News) {
        match news {
            News::Sessions(sessions, complaints) => {
                self.activity.gather(&sessions, self.selected.as_ref());
                self.rows = rows::of_sessions(&sessions, &complaints);
                self.rows.extend(self.activity.rows().cloned());
                if self.updated.replace(Instant::now()).is_none() {
                    self.select(Some(0));
                }
            }
            News::Outcome(outcome) => {
                let (said, style) = outcome.map_or_else(|said| (said, BAD), |said| (said, GOOD));
                self.message = said.lines().map(|line| Text::new(line, style)).collect();
                self.diff = None;
            }
            News::Diff(change, lines) => {
                if let Some((_, diff)) = self.diff.as_mut().filter(|(wanted, _)| *wanted == change)
                {
                    *diff = lines.iter().map(|line| Text::of_diff(line)).collect();
                    self.ends = None;
                }
            }
        }
    }

    /// Asks for the whole diff of what is selected, once.
    pub fn wanted_diff(&mut self) -> Option<Job> {
        let id = match &self.selected.as_ref()?.item {
            Item::Change(_, id) => id,
            Item::Request(id) if self.current()?.is_cut => id,
            _ => return None,
        };
        let id = self.diff.is_none().then(|| id.clone())?;
        self.diff = Some((id.clone(), Vec::new()));
        Some(Job::Diff(id))
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<Job> {
        let chords = KeyModifiers::CONTROL | KeyModifiers::ALT;
        if key.modifiers.intersects(chords) {
            self.has_quit = key == KeyEvent::new(KeyCode::Char('c'), KeyModifiers::CONTROL);
            return None;
        }
        self.message.clear();
        if let Some(job) = self.unconfirmed.take() {
            return matches!(key.code, KeyCode::Char('y' | 'Y')).then(|| self.started(job));
        }
        let at = self.position();
        let page = self.page.saturating_sub(1).max(1);
        match key.code {
            KeyCode::Char('q') => self.has_quit = true,
            KeyCode::Enter => self.is_zoomed = !self.is_zoomed,
            KeyCode::Esc => self.is_zoomed = false,
            KeyCode::Down | KeyCode::Char('j') if self.is_zoomed => self.scroll_by(1),
            KeyCode::Up | KeyCode::Char('k') if self.is_zoomed => self.scroll_by(-1),
            KeyCode::Down | KeyCode::Char('j') => self.select(Some(at.map_or(0, |at| at + 1))),
            KeyCode::Up | KeyCode::Char('k') => {
                self.select(at.map_or(Some(0), |at| at.checked_sub(1)))
            }
            KeyCode::PageDown | KeyCode::Char(' ') => self.scroll_by(page as isize),
            KeyCode::PageUp | KeyCode::Char('b') => self.scroll_by(-(page as isize)),
            KeyCode::Home => self.scroll = 0,
            KeyCode::End => self.scroll = usize::MAX,
            KeyCode::Tab | KeyCode::BackTab => {
                let is_event = self.current().is_some_and(Row::is_event);
                self.select(self.rows.iter().position(|row| row.is_event() != is_event));
            }
            KeyCode::Char('n') => {
                let is_request = |at: &usize| self.rows.get(*at).is_some_and(Row::is_request);
                let next = at.map_or(0, |at| at + 1);
                self.select([next, 0].into_iter().find(is_request));
            }
            KeyCode::Char(letter) => return self.act(letter),
            _ => {}
        }
        None
    }

    fn scroll_by(&mut self, lines: isize) {
        self.scroll = self.scroll.saturating_add_signed(lines);
    }

    fn select(&mut self, position: Option<usize>) {
        if let Some(row) = position.and_then(|position| self.rows.get(position)) {
            (self.selected, self.scroll, self.diff) = (Some(row.key.clone()), 0, None);
        }
    }

    fn act(&mut self, letter: char) -> Option<Job> {
        let key = self.current().map(|row| row.key.clone());
        match (letter, key.map(|key| (key.item, key.session))) {
            ('a', Some((Item::Request(id), _))) => return Some(self.started(Job::Approve(id))),
            ('A', Some((Item::Request(id), _))) => {
                return Some(self.started(Job::ApproveAlways(id)));
            }
            ('d', Some((Item::Request(id), _))) => return Some(self.started(Job::Deny(id))),
            ('c', Some((_, id))) if !id.is_empty() => return Some(self.started(Job::Resume(id))),
            ('r', Some((Item::Grant(id), _))) => self.unconfirmed = Some(Job::Revoke(id)),
            ('u', Some((Item::Change(_, id), _))) => self.unconfirmed = Some(Job::Undo(id)),
            ('a' | 'A' | 'd', _) => self.advise("Select a request first: n goes to the next one."),
            ('c', _) => self.advise("Select a session first."),
            ('r', _) => self.advise("Select a grant first."),
            ('u', _) => match self.rows.iter().position(Row::is_change) {
                None => self
                    .advise("No change has been seen here; `grantfs log --changes` has them all."),
                latest => self.select(latest),
            },
            _ => {}
        }
        None
    }

    fn advise(&mut self, advice: &str) {
        self.message = vec![Text::new(advice, WAITING)];
    }

    fn started(&mut self, job: Job) -> Job {
        self.message = vec![Text::new("Working…", FAINT)];
        job
    }
}
