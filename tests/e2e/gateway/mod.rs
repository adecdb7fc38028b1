//! `grantfs gateway`, on loopback.

mod bad_clients;
mod carried;
mod client;
mod clients;
mod load;
mod protocol;
mod users;

use crate::support::{Peer, Process, World, eventually};
use grantfs::testing::hash_token;
use serde_json::Value;

use client::Client;

/// A user's token is "token-" and their name.
struct Gateway {
    /// The monitor.
    peer: Peer,
    address: String,
    users_file: String,
}

fn entry(name: &str, role: &str, folder: &str) -> String {
    let hash = hash_token(&format!("token-{name}"));
    format!("[users.{name}]\ntoken_sha256 = '{hash}'\nrole = '{role}'\nfolders = ['{folder}']\n")
}

fn users_text(entries: &[String]) -> String {
    format!("version = 1\n{}", entries.concat())
}

impl Gateway {
    fn start(world: &World, entries: &[String], flags: &[&str]) -> Gateway {
        Gateway::with_file(
            world,
            &world.write("users.toml", users_text(entries)),
            flags,
        )
    }

    fn with_file(world: &World, users_file: &str, flags: &[&str]) -> Gateway {
        let peer = Peer::spawn(
            world
                .command(&["gateway", "--listen", "0", "--users", users_file])
                .args(flags),
        );
        eventually("the gateway listens", || peer.stderr().contains("/mcp\n"));
        let address = peer
            .stderr()
            .split_once("http://")
            .unwrap()
            .1
            .split_once('/')
            .unwrap()
            .0
            .to_owned();
        Gateway {
            peer,
            address,
            users_file: users_file.into(),
        }
    }

    /// `ana` is an admin of the root, and `ben` of a folder beside it.
    fn of_two(world: &World, flags: &[&str]) -> Gateway {
        let entries = [
            entry("ana", "admin", &world.root),
            entry("ben", "admin", &world.sibling("ben")),
        ];
        Gateway::start(world, &entries, flags)
    }

    fn client(&self, name: &str) -> Client {
        Client::new(&self.address, &format!("token-{name}"))
    }

    fn rewrite(&self, world: &World, entries: &[String]) {
        world.save_by_rename(&self.users_file, &users_text(entries));
    }

    /// The user's entry in `status`, and their coordinator.
    fn session(&self, world: &World, name: &str) -> Option<(Value, Process)> {
        let status = world.cli(&["status", "--json"]).json();
        let is_theirs = |session: &&Value| {
            session["requester"]
                .as_str()
                .unwrap()
                .contains(&format!("user {name}\""))
        };
        status["sessions"]
            .as_array()
            .unwrap()
            .iter()
            .filter(is_theirs)
            .find_map(|session| {
                let process = self
                    .peer
                    .process
                    .family()
                    .into_iter()
                    .find(|process| session["pid"] == process.pid)?;
                Some((session.clone(), process))
            })
    }

    /// The user's only worker.
    fn worker(&self, world: &World, name: &str) -> Process {
        self.session(world, name).unwrap().1.family().pop().unwrap()
    }
}
