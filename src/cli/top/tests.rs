use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::style::Color;
use serde_json::{Value, json};

use super::app::App;
use super::jobs::{Job, News};
use super::view;

fn request(id: &str, diff: &str) -> Value {
    json!({"id": id, "kind": "approval", "paths": ["/p/a"], "message": "", "summary": "edit /p/a",
        "requester": "session ab", "operations": [], "diff": diff})
}

fn record(seq: u64, event: &str, id: Option<&str>) -> Value {
    json!({"v": 1, "seq": seq, "time": "2026-03-01T10:00:00.000Z", "session": "ab", "event": event,
        "what": "edit", "id": id, "paths": ["/p/a"], "prev": "", "hash": ""})
}

fn news(pending: &[Value], recent: &[Value]) -> News {
    let session = json!({"id": "ab", "pid": 7, "mode": "serve",
        "requester": "session ab", "suspended": true,
        "grants": [{"id": "ab-g1", "path": "/p", "operations": ["read"]}], "locks": ["/p/locked"],
        "alerts": [{"time": "2026-03-01T10:00:00.000Z", "kind": "denials",
            "message": "many were denied"}],
        "pending": pending, "recent": recent});
    News::Sessions(vec![serde_json::from_value(session).unwrap()], Vec::new())
}

fn app(pending: &[Value], recent: &[Value]) -> App {
    let mut app = App::default();
    app.learn(news(pending, recent));
    app
}

fn buffer(app: &mut App, width: u16, height: u16, has_colour: bool) -> Buffer {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal
        .draw(|frame| view::draw(frame, app, has_colour))
        .unwrap();
    terminal.backend().buffer().clone()
}

fn screen(app: &mut App) -> String {
    let buffer = buffer(app, 80, 24, true);
    buffer
        .content
        .chunks(80)
        .flat_map(|row| row.iter().map(|cell| cell.symbol()).chain(["\n"]))
        .collect()
}

fn type_in(app: &mut App, keys: &str) -> Vec<Job> {
    let code = |key| {
        if key == '\t' {
            KeyCode::Tab
        } else {
            KeyCode::Char(key)
        }
    };
    keys.chars()
        .filter_map(|key| app.press(code(key).into()))
        .collect()
}

#[test]
fn everything_shows_at_80_by_24() {
    let screen = screen(&mut app(
        &[request("ab-p1", "-old\n+new\n")],
        &[record(1, "intent", Some("ab-c1"))],
    ));
    for part in [
        "ab-p1",
        "SUSPENDED",
        "grant read  /p",
        "/p/locked",
        "many were",
        "| +new",
        "ab-c1",
        "q quit",
    ] {
        assert!(screen.contains(part), "no {part} in\n{screen}");
    }
}

#[test]
fn a_key_follows_its_item_and_never_falls_on_a_neighbour() {
    let mut app = app(&[request("ab-p2", "")], &[]);
    app.learn(news(&[request("ab-p1", ""), request("ab-p2", "")], &[]));
    assert_eq!(type_in(&mut app, "a"), [Job::Approve("ab-p2".into())]);
    app.learn(news(&[request("ab-p1", ""), request("ab-p3", "")], &[]));
    assert_eq!(type_in(&mut app, "ad"), []);
    assert_eq!(type_in(&mut app, "nnd"), [Job::Deny("ab-p3".into())]);
    assert_eq!(
        app.press(KeyEvent::new(KeyCode::Char('a'), KeyModifiers::CONTROL)),
        None
    );
}

#[test]
fn undo_and_revoke_wait_for_a_yes() {
    let mut app = app(&[], &[record(1, "intent", Some("ab-c1"))]);
    assert_eq!(
        type_in(&mut app, "cjjrnry"),
        [Job::Resume("ab".into()), Job::Revoke("ab-g1".into())]
    );
    assert_eq!(type_in(&mut app, "\tu"), []);
    app.learn(news(&[], &[record(2, "intent", Some("ab-c2"))]));
    assert!(screen(&mut app).contains("Undo change ab-c1?"));
    assert_eq!(type_in(&mut app, "y"), [Job::Undo("ab-c1".into())]);
}

#[test]
fn a_flood_of_reads_does_not_push_out_a_change() {
    let mut app = app(&[], &[record(1, "intent", Some("ab-c1"))]);
    app.learn(news(
        &[],
        &(2..1000)
            .map(|seq| record(seq, "request", None))
            .collect::<Vec<_>>(),
    ));
    assert!(app.rows.len() < 300);
    assert_eq!(type_in(&mut app, "uuy"), [Job::Undo("ab-c1".into())]);
}

#[test]
fn a_diff_is_escaped_wrapped_and_scrolled() {
    let diff = format!(
        "+\x1b[2J\u{202e}\r\n{}+{}hidden\n",
        " same\n".repeat(99),
        "界".repeat(90)
    );
    let mut app = app(&[request("ab-p1", &diff)], &[]);
    assert!(screen(&mut app).contains(r"| +\u{1b}[2J\u{202e}\r"));
    app.press(KeyCode::End.into());
    assert!(screen(&mut app).contains("hidden"));
}

#[test]
fn colour_can_be_turned_off_and_any_size_draws() {
    let mut app = app(
        &[request("ab-p1", "-old\n+界\n")],
        &[record(1, "alert", None)],
    );
    let is_coloured = |buffer: Buffer| buffer.content.iter().any(|cell| cell.fg != Color::Reset);
    assert!(is_coloured(buffer(&mut app, 80, 24, true)));
    for (width, height) in [(0, 0), (1, 1), (3, 30), (80, 4), (80, 24), (200, 60)] {
        assert!(!is_coloured(buffer(&mut app, width, height, false)));
    }
}
