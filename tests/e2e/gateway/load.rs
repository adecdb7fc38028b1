//! Many users at once.

use std::sync::Barrier;
use std::thread;

use serde_json::json;

use super::client::Response;
use super::{Gateway, entry};
use crate::support::tools::edit_of;
use crate::support::{World, eventually, until_some_round};

const USERS: usize = 100;
const ROUNDS: usize = 3;

#[test]
fn a_hundred_users_lose_no_request_while_the_session_of_another_is_killed() {
    let world = World::new();
    let names: Vec<_> = (0..USERS)
        .map(|number| format!("user{number}"))
        .chain(["victim".into()])
        .collect();
    let entries: Vec<_> = names
        .iter()
        .map(|name| entry(name, "editor", &world.mkdir(name)))
        .collect();
    let gateway = Gateway::start(&world, &entries, &[]);
    let victim = gateway.client("victim");
    victim.list_tools();
    let (_, coordinator) = gateway.session(&world, "victim").unwrap();
    gateway.worker(&world, "victim").freeze();
    let in_flight = victim.send_tool("list_directory", json!({"path": "."}));
    // The listener takes connections in turn, so the call has reached the session after these.
    (0..3).for_each(|_| assert_eq!(victim.list_tools().status, 200));

    let under_way = Barrier::new(USERS + 1);
    thread::scope(|scope| {
        for name in &names[..USERS] {
            let (client, under_way) = (gateway.client(name), &under_way);
            scope.spawn(move || {
                under_way.wait();
                for round in 1..=ROUNDS {
                    client.tool(
                        "write_file",
                        json!({"path": "log.txt", "content": name, "append": true}),
                    );
                    assert_eq!(client.read("log.txt"), name.repeat(round));
                }
            });
        }
        under_way.wait();
        // Any of them may be served last.
        let has_written = |name| world.exists(&format!("{name}/log.txt"));
        eventually("the others are at work", || names.iter().any(has_written));
        coordinator.kill();
    });

    Response::read(in_flight).refuses(502, "may or may not have run");
    assert_eq!(victim.list_tools().status, 200);
}

#[test]
fn users_who_edit_one_file_at_once_lose_no_edit() {
    let world = World::new();
    let names = ["ana", "ben", "cy"];
    let gateway = Gateway::start(
        &world,
        &names.map(|name| entry(name, "editor", &world.root)),
        &[],
    );

    until_some_round("the users took turns", || {
        world.write("shared.txt", "END");
        thread::scope(|scope| {
            for name in names {
                let (client, edit) = (
                    gateway.client(name),
                    edit_of("shared.txt", "END", &format!("{name} END")),
                );
                scope.spawn(move || {
                    (0..20).for_each(|_| drop(client.tool("edit_file", edit.clone())))
                });
            }
        });

        let text = world.text("shared.txt");
        assert_eq!(names.map(|name| text.matches(name).count()), [20; 3]);
        let mut turns: Vec<_> = text.split(' ').collect();
        turns.dedup();
        turns.len() > 10
    });
}
