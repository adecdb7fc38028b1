//! Whatever came before it, a command sees the project as it is, and leaves it as it would have
//! without a sandbox. `GRANTFS_TEST_SEEDS=500` runs more seeds.

use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use serde_json::json;

use super::{output, serve};
use crate::support::random::{Dice, check_every_seed, make_writable, plant, request};
use crate::support::session::session_id;
use crate::support::tree::{Entry, Tree};
use crate::support::{Code, Peer, World};

const NAMES: [&str; 4] = ["a", "b", "c.txt", "dé jà"];
/// Prints all that a command can see, but for ignored outputs.
const LOOK: &str = "find . ! -name '*.o' -printf '%p %y %l\\n' \
                    -type f -printf '%p %m\\n' -exec cksum {} + | sort; echo end";

/// A change that a shell makes, at paths that mostly exist.
fn random_change(world: &World, dice: &mut Dice) -> String {
    let mut tree = world.tree();
    let rules = world.path(".gitignore");
    tree.0
        .retain(|path, _| ![&world.root, &rules].contains(&path));
    let mut path = |wanted| format!("'{}'", dice.path(&tree, wanted).replace(&world.root, "."));
    let file = path(|entry| matches!(entry, Entry::File { .. }));
    let folder = path(|entry| matches!(entry, Entry::Folder { .. }));
    let (any, other) = (path(|_| true), path(|_| true));
    let new = format!("{}/'{}'", dice.pick(&[".", &folder]), dice.pick(&NAMES));
    let (name, number) = (dice.pick(&NAMES), dice.below(1000));
    let rewrite = format!("tr 0-9 1-90 <{file} >t && touch -r {file} t");
    dice.pick(&[
        format!("echo {number} >{new}"),
        format!("echo {number} >>{file}"),
        format!("true >{file}"),
        format!("{rewrite} && cat t >{file} && touch -r t {file}; rm t"),
        format!("{rewrite} && mv -fT t {file}"),
        format!("sed -i s/^/{number}/ {file}"),
        format!("rm -rf {any}"),
        format!("mkdir -p {new}/'{name}'"),
        format!("mkdir -m 700 {new} && echo {number} >{new}/'{name}'"),
        format!("rm -rf {new} && mv -T {any} {new}"),
        format!("mv {any} t && mv -T {other} {any}; mv -T t {other}"),
        format!("mv {folder} t && mkdir {folder} && mv t {folder}/'{name}'"),
        format!("rm -rf {any} && mkdir {any} && echo {number} >{any}/'{name}'"),
        format!("rm -rf {any} && echo {number} >{any}"),
        format!("rm -rf {any} && ln -s '{name}' {any}"),
        format!("cp -aT {any} t && rm -rf {new} && mv -T t {new}"),
        format!("ln -fT {file} {new} && echo {number} >>{new}"),
        format!(
            "chmod {} {file}",
            ["755", "644", "600", "444", "664"][number % 5]
        ),
        format!("chmod {} {folder}", ["755", "700", "750"][number % 3]),
    ])
}

/// The story is printed, and so shown when a test fails.
struct Model {
    host: Peer,
    sessions: Vec<String>,
    dice: Dice,
    world: World,
    twin: World,
}

/// Modes bind it even as root, as they do a command. The capability is dropped for one thread.
fn shell(world: &World, script: &str) -> String {
    let run = || {
        let _ = remove_capability_from_bounding_set(CapabilitySet::DAC_OVERRIDE);
        world.run(world.program("sh").args(["-c", script])).stdout
    };
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}

impl Model {
    fn script(&mut self) -> String {
        let changes = (0..=self.dice.below(3)).map(|_| random_change(&self.world, &mut self.dice));
        let script = Vec::from_iter(changes).join("\n");
        println!("{script}");
        format!("exec >/dev/null 2>&1\n{script}\n")
    }

    /// Looks and changes in one command, since one that only looked could mend the mirror.
    fn command(&mut self) {
        let before = self.world.tree();
        let copy = "find . -mindepth 1 -delete; cp -RPT --preserve=mode";
        shell(&self.twin, &format!("{copy} {} .", self.world.root));
        let script = format!("{LOOK}; {}", self.script());
        let seen = shell(&self.twin, &script);
        let build = "find . -type d -exec touch {}/built.o ';'";
        let build = self.dice.pick(&["", "", build]);
        let code = self.dice.below(2);

        let call = json!({"command": format!("{script}{build}\nexit {code}")});
        let reply = self.host.tool("run_command", call).ok();

        let start = format!("Exit code {code}\n{}", seen.trim());
        assert!(reply.starts_with(&start), "{reply}\nis not\n{start}");
        let mut expected = Tree::default();
        for (path, entry) in self.twin.tree().0 {
            let path = path.replace(&self.twin.root, &self.world.root);
            let entry = match (before.0.get(&path), entry) {
                // An existing folder keeps its mode.
                (Some(old @ Entry::Folder { .. }), Entry::Folder { .. }) => old.clone(),
                (_, entry) => entry,
            };
            expected.0.insert(path, entry);
        }
        expected.assert_same(&self.world.tree(), &reply);
        if expected != before && self.dice.below(4) == 0 {
            println!("{}", self.host.tool("undo_change", json!({})).ok());
            before.assert_same(&self.world.tree(), "after undo_change");
        }
    }

    /// Nothing lands, however far it has come.
    fn command_that_times_out(&mut self) {
        let before = self.world.tree();
        let call = json!({"command": self.script() + "sleep 600", "timeout": 1});
        self.host.tool("run_command", call).fails(Code::Timeout);
        before.assert_same(&self.world.tree(), "after a timeout");
    }

    fn outside_edit(&mut self) {
        let change = random_change(&self.world, &mut self.dice);
        println!("{change}");
        shell(&self.world, &change);
        // A write through a new hard link is seen only while that link exists.
        if change.starts_with("ln ") {
            self.command();
        }
    }

    fn file_tool(&mut self) {
        let mut tree = self.world.tree();
        tree.0.remove(&self.world.path(".gitignore"));
        let session = self.sessions.last().map(String::as_str);
        let (method, params) = request(&tree, session, &mut self.dice);
        println!("{:.300}", params.to_string());
        drop(self.host.call(method, params));
    }

    /// Waits for the old session's processes, so that the new one gets their mirror.
    fn restart(&mut self) {
        let family = self.host.process.family();
        std::mem::replace(&mut self.host, serve(&self.world, &[])).finish_quietly();
        family.iter().for_each(|process| process.wait_for_exit());
        self.sessions.push(session_id(&self.world, &self.host));
    }
}

#[test]
fn commands_among_other_changes_end_as_they_would_unconfined() {
    check_every_seed(4, |seed| {
        println!("seed {seed}");
        let (world, mut dice) = (World::new(), Dice(seed));
        plant(&world, &world.root, &mut dice);
        make_writable(&world);
        // A moved link to `..` could leave the grant, and special bits do not land.
        shell(&world, "rm a/to-folder; chmod -R a-st .");
        world.write(".gitignore", "*.o\n");
        let original = world.tree();
        let host = serve(&world, &[]);
        let mut model = Model {
            sessions: vec![session_id(&world, &host)],
            twin: World::new(),
            host,
            dice,
            world,
        };
        let has_outside_edits = seed % 2 == 1;
        for _ in 0..20 {
            let step = model.dice.below(40);
            println!("-- step of kind {step}");
            match step {
                0 => model.command_that_times_out(),
                1..=2 => model.restart(),
                3..=8 => model.file_tool(),
                9..=18 if has_outside_edits => model.outside_edit(),
                _ => model.command(),
            }
        }
        let (host, world) = (&mut model.host, &model.world);
        if !has_outside_edits {
            for session in model.sessions.iter().rev() {
                println!("{:?}", world.cli(&["undo", "--session", session]));
            }
            original.assert_same(&world.tree(), "after undo --session");
        }
        let seen = output(host, LOOK);
        assert!(seen.starts_with(shell(world, LOOK).trim()), "{seen}");
        true
    });
}
