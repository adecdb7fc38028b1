//! Arguments as hosts and models really send them.

use serde_json::json;

use crate::support::World;
use crate::support::tools::{edit_of, with};

#[test]
fn a_misspelt_argument_changes_nothing_and_names_the_right_one() {
    let world = World::new();
    world.write("a", "old");
    let mut host = world.host();
    let inner =
        json!({"path": "a", "edits": [{"oldText": "old", "newText": "new", "replace_all": true}]});

    for (tool, arguments, right) in [
        (
            "edit_file",
            with(edit_of("a", "old", "new"), json!({"dry_run": true})),
            "dryRun",
        ),
        ("edit_file", inner, "replaceAll"),
        (
            "write_file",
            json!({"path": "a", "content": "new", "mode": "append"}),
            "append",
        ),
        ("write_file", json!({"path": "a"}), "content"),
        (
            "write_file",
            json!({"path": "a", "content": null}),
            "content",
        ),
        (
            "write_file",
            json!({"path": "a", "content": "new", "dryRun": "yes"}),
            "true or false",
        ),
        (
            "read_text_file",
            json!({"path": "a", "offset": 2}),
            "startLine",
        ),
        (
            "delete_path",
            json!({"path": "a", "dryRun": true}),
            "recursive",
        ),
        ("edit_file", json!({"path": "a", "edits": []}), "oldText"),
        ("read_multiple_files", json!({"paths": []}), "at least one"),
    ] {
        host.tool(tool, arguments).invalid().mentions(right);
    }
    assert_eq!(world.text("a"), "old");
}

#[test]
fn values_sent_as_strings_or_null_are_understood() {
    let world = World::new();
    world.write("a", "one\ntwo\n");
    let mut host = world.host();
    let edits = json!([{"oldText": "two", "newText": "2"}]).to_string();

    assert_eq!(
        host.tool(
            "read_text_file",
            json!({"path": "a", "head": "1", "tail": null})
        )
        .ok(),
        "one"
    );
    assert_eq!(
        host.tool("read_multiple_files", json!({"paths": r#"["a"]"#}))
            .ok(),
        "a:\none\ntwo\n\n"
    );

    host.tool(
        "edit_file",
        json!({"path": "a", "edits": edits, "dryRun": "true"}),
    )
    .ok();
    assert_eq!(world.text("a"), "one\ntwo\n");
    host.tool(
        "edit_file",
        json!({"path": "a", "edits": edits, "dryRun": "false", "ifVersion": null}),
    )
    .ok();
    assert_eq!(world.text("a"), "one\n2\n");
}
