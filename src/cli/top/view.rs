//! Lays out the screen.

use std::time::Duration;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, HighlightSpacing, List, ListState, Paragraph};

use super::app::App;
use super::jobs::Job;
use super::rows::{Item, Row};
use super::text::{BAD, FAINT, STRONG, Text, WAITING};
use crate::util::escape::Escaped;

/// From this width, the details go beside the lists.
const WIDE: u16 = 150;
const MAX_MESSAGE_LINES: usize = 5;
const STALE: Duration = Duration::from_secs(5);

pub fn draw(frame: &mut Frame, app: &mut App, has_colour: bool) {
    let message = message(app);
    let width = usize::from(frame.area().width);
    let lines = message.iter().flat_map(|text| text.wrapped(width));
    let message = Vec::from_iter(lines.take(MAX_MESSAGE_LINES));
    let message_height = message.len().max(1) as u16;
    let heights = [Length(1), Fill(1), Length(message_height), Length(1)];
    let [top, body, message_area, bottom] = Layout::vertical(heights).areas(frame.area());
    frame.render_widget(headline(app).fitted(width), top);
    frame.render_widget(Paragraph::new(message), message_area);
    frame.render_widget(Line::styled(keys(app), Style::new().reversed()), bottom);
    if app.is_zoomed {
        draw_details(frame, app, body);
    } else {
        draw_panes(frame, app, body);
    }
    if !has_colour {
        let whole = frame.area();
        frame.buffer_mut().set_style(whole, Color::Reset);
    }
}

fn draw_panes(frame: &mut Frame, app: &mut App, body: Rect) {
    let split = app.rows.partition_point(|row| !row.is_event());
    let needed = |most: u16| Length(split.max(1).saturating_add(1).min(most.into()) as u16);
    let [sessions, details, activity] = if body.width >= WIDE {
        let [lists, details] = Layout::horizontal([Fill(1), Fill(1)])
            .spacing(2)
            .areas(body);
        let [sessions, activity] =
            Layout::vertical([needed(body.height * 2 / 3), Fill(1)]).areas(lists);
        [sessions, details, activity]
    } else {
        // A request's diff matters more than the activity.
        let is_request = app.current().is_some_and(Row::is_request);
        let share = if is_request { 7 } else { 2 };
        Layout::vertical([needed(body.height * 2 / 5), Fill(share), Fill(2)]).areas(body)
    };
    let at = app.position();
    let (upper, lower) = app.rows.split_at(split);
    let [upper_state, lower_state] = &mut app.lists;
    upper_state.select(at.filter(|at| *at < split));
    lower_state.select(at.and_then(|at| at.checked_sub(split)));
    draw_list(frame, "Requests and sessions", upper, upper_state, sessions);
    let title = "Activity, latest first";
    draw_list(frame, title, lower, lower_state, activity);
    draw_details(frame, app, details);
}

/// Has no sides, which leaves the width to paths. Says which lines are showing when some are not.
fn pane(title: &str, first: usize, total: usize, area: Rect) -> Block<'static> {
    let last = (first + usize::from(area.height.saturating_sub(1))).min(total);
    let block = Block::new()
        .borders(Borders::TOP)
        .title(Line::styled(format!("─ {title} "), STRONG));
    if last - first.min(last) == total {
        return block;
    }
    block.title(Line::from(format!(" {}-{last} of {total} ─", first + 1)).right_aligned())
}

fn draw_list(frame: &mut Frame, title: &str, rows: &[Row], state: &mut ListState, area: Rect) {
    let width = usize::from(area.width.saturating_sub(2));
    let list = List::new(rows.iter().map(|row| row.label.fitted(width)))
        .highlight_symbol("> ")
        .highlight_spacing(HighlightSpacing::Always)
        .highlight_style(Style::new().reversed());
    let [_, inside] = Layout::vertical([Length(1), Fill(1)]).areas(area);
    *state.offset_mut() = state
        .offset()
        .min(rows.len().saturating_sub(inside.height.into()));
    frame.render_stateful_widget(list, inside, state);
    frame.render_widget(pane(title, state.offset(), rows.len(), area), area);
}

fn draw_details(frame: &mut Frame, app: &mut App, area: Rect) {
    let title = match app.current().map(|row| &row.key.item) {
        Some(Item::Request(id)) => format!("Request {}", Escaped(id)),
        _ => "Details".into(),
    };
    let needs_hint = app.current().is_none() && !app.rows.is_empty();
    let [_, inside] = Layout::vertical([Length(1), Fill(1)]).areas(area);
    let (mut showing, total) = app.details_showing(inside.width.into(), inside.height.into());
    let hint = Text::new(
        "Nothing is selected. Use the arrows, or n for the next request.",
        FAINT,
    );
    if needs_hint {
        showing = hint.wrapped(inside.width.into());
    }
    frame.render_widget(Paragraph::new(showing), inside);
    frame.render_widget(pane(&title, app.scroll, total, area), area);
}

fn headline(app: &App) -> Text {
    let items = || app.rows.iter().map(|row| &row.key.item);
    let count = |is_counted: fn(&&Item) -> bool| items().filter(is_counted).count();
    let sessions = count(|item| matches!(item, Item::Session | Item::Silent(_)));
    let requests = count(|item| matches!(item, Item::Request(_)));
    let alerts = count(|item| matches!(item, Item::Alert(_)));
    let counts =
        format!("grantfs top   sessions: {sessions}   requests: {requests}   alerts: {alerts}");
    match app.updated.map(|updated| updated.elapsed()) {
        None => Text::new("grantfs top   Looking for sessions…", STRONG),
        Some(age) if age > STALE => {
            Text::new(format!("{counts}   (as of {} s ago)", age.as_secs()), BAD)
        }
        Some(_) if sessions == 0 => Text::new("grantfs top   No live sessions.", STRONG),
        Some(_) => Text::new(counts, if requests > 0 { WAITING } else { STRONG }),
    }
}

fn message(app: &App) -> Vec<Text> {
    let question = match &app.unconfirmed {
        Some(Job::Revoke(id)) => format!("Revoke grant {id}, and those beneath it?"),
        Some(Job::Undo(id)) => format!("Undo change {id}?"),
        _ => return app.message.clone(),
    };
    vec![Text::new(question, WAITING)]
}

/// Only the keys that do something now, so that they fit in 80 columns.
fn keys(app: &App) -> String {
    if app.unconfirmed.is_some() {
        return " y yes  any other key no".into();
    }
    let actions = match app.current().map(|row| &row.key.item) {
        Some(Item::Request(_)) => "a approve  d deny  ",
        Some(Item::Grant(_)) => "r revoke  ",
        Some(Item::Session | Item::Alert(_)) => "c resume  ",
        Some(Item::Change(..)) => "u undo  ",
        _ => "u last change  ",
    };
    let moves = if app.is_zoomed {
        "↑↓ PgUp PgDn scroll  n next request  Enter back"
    } else {
        "↑↓ Tab select  n next request  Enter details"
    };
    format!(" {actions}{moves}  q quit")
}
