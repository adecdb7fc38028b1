//! The readers of the audit log and the undo store, which a crash or a hostile session may have damaged.
#![no_main]

use std::fs;
use std::io::Cursor;
use std::path::PathBuf;
use std::sync::LazyLock;

use grantfs::testing::{Line, Record, log_file, scan_history, verify_log};

const SESSION: &str = "0123456789";
static STATE: LazyLock<PathBuf> = LazyLock::new(grantfs_fuzz::scratch);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let log = log_file(&STATE, SESSION);
    fs::create_dir_all(log.parent().unwrap()).unwrap();
    fs::write(log, bytes).unwrap();
    let _ = verify_log(&STATE, SESSION);
    for line in bytes.split(|byte| *byte == b'\n') {
        let _ = Record::parse(line);
    }
    for only in [None, Some(1)] {
        // What can be read must survive being written again.
        let _ = scan_history(Cursor::new(bytes), only, |_, _, line| {
            let Ok(line) = serde_json::from_slice::<Line>(line) else {
                return;
            };
            let written = serde_json::to_vec(&line).unwrap();
            assert!(serde_json::from_slice::<Line>(&written).is_ok());
        });
    }
});
