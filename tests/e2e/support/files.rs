//! Shorthand for the `files/*` calls that most tests make. Anything with options goes through `call`.

use serde_json::{Value, json};

use super::Peer;
use super::reply::Reply;

#[derive(Debug, PartialEq)]
pub struct Change {
    pub event: String,
    pub path: String,
}

impl Peer {
    #[track_caller]
    pub fn consent(&mut self, paths: &[&str]) -> Value {
        self.call(
            "files/consent",
            json!({"message": "for a test", "requestedPaths": paths}),
        )
        .ok()
    }

    /// Gets consent for an absolute real path, and returns its grant's id.
    #[track_caller]
    pub fn grant(&mut self, path: &str) -> String {
        let consent = self.consent(&[path]);
        assert_eq!(consent["granted"], true, "no consent for {path}: {consent}");
        let grants = consent["grants"].as_array().unwrap();
        let grant = grants
            .iter()
            .find(|grant| grant["path"] == path)
            .expect("a grant for the path");
        grant["id"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn read(&mut self, path: &str) -> Reply {
        self.call("files/read", json!({"path": path}))
    }

    #[track_caller]
    pub fn text(&mut self, path: &str) -> String {
        self.read(path).ok()["content"].as_str().unwrap().to_owned()
    }

    /// Creates or replaces.
    #[track_caller]
    pub fn write(&mut self, path: &str, content: &str) -> Reply {
        self.call(
            "files/write",
            json!({"path": path, "content": content, "create": true}),
        )
    }

    #[track_caller]
    pub fn stat(&mut self, path: &str) -> Reply {
        self.call("files/stat", json!({"path": path}))
    }

    #[track_caller]
    pub fn list(&mut self, path: &str) -> Reply {
        self.call("files/list", json!({"path": path}))
    }

    /// The names that `files/list` gives for these params, in its order.
    #[track_caller]
    pub fn names(&mut self, params: Value) -> Vec<String> {
        let listing = self.call("files/list", params).ok();
        let entries = listing["entries"].as_array().unwrap();
        entries
            .iter()
            .map(|entry| entry["name"].as_str().unwrap().to_owned())
            .collect()
    }

    #[track_caller]
    pub fn create(&mut self, path: &str, kind: &str) -> Reply {
        self.call("files/create", json!({"path": path, "type": kind}))
    }

    #[track_caller]
    pub fn delete(&mut self, path: &str) -> Reply {
        self.call("files/delete", json!({"path": path}))
    }

    #[track_caller]
    pub fn delete_tree(&mut self, path: &str) -> Reply {
        self.call("files/delete", json!({"path": path, "recursive": true}))
    }

    #[track_caller]
    pub fn rename(&mut self, old: &str, new: &str) -> Reply {
        self.call("files/rename", json!({"oldPath": old, "newPath": new}))
    }

    #[track_caller]
    pub fn rename_over(&mut self, old: &str, new: &str) -> Reply {
        self.call(
            "files/rename",
            json!({"oldPath": old, "newPath": new, "overwrite": true}),
        )
    }

    #[track_caller]
    pub fn try_lock(&mut self, path: &str) -> Reply {
        self.call("files/read", json!({"path": path, "keepLocked": true}))
    }

    /// Keeps a lock, and returns its id.
    #[track_caller]
    pub fn lock(&mut self, path: &str) -> String {
        self.try_lock(path).ok()["lockId"]
            .as_str()
            .expect("a lock id")
            .to_owned()
    }

    #[track_caller]
    pub fn unlock(&mut self, lock: &str) -> bool {
        self.call("files/unlock", json!({"lockId": lock})).ok()["unlocked"]
            .as_bool()
            .unwrap()
    }

    /// Starts a watch with these params, and returns its id.
    #[track_caller]
    pub fn watch(&mut self, params: Value) -> Value {
        let mut result = self.call("files/watch", params).ok();
        assert_eq!(result["watching"], true);
        assert!(!result["watchId"].is_null(), "no watchId in {result}");
        result["watchId"].take()
    }

    #[track_caller]
    pub fn next_change(&mut self) -> Change {
        let change = self.notification("notifications/files/changed");
        let field = |name: &str| change[name].as_str().unwrap().to_owned();
        Change {
            event: field("event"),
            path: field("path"),
        }
    }

    /// Waits for one change, and returns those before it. To show that something is never reported, cause
    /// it, then cause and wait for something that is.
    #[track_caller]
    pub fn changes_until(&mut self, event: &str, path: &str) -> Vec<Change> {
        let mut earlier = Vec::new();
        loop {
            let change = self.next_change();
            // Captured output, which explains a wait that ran out.
            println!("waiting for {event} {path}, got {change:?}");
            if change.event == event && change.path == path {
                return earlier;
            }
            earlier.push(change);
        }
    }
}
